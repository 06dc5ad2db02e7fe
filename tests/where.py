"""The test's side of `servers/where.py`."""

import sys

from tests.harness import SERVERS


def where(*args, **settings):
    return {"command": sys.executable, "args": ["-S", str(SERVERS / "where.py"), *args], **settings}
