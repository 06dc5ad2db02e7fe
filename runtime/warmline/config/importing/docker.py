"""What a container's command line takes from the environment."""

from __future__ import annotations

import os
import re
from itertools import pairwise

_PROGRAMS = ("docker", "podman", "nerdctl", "finch")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_JOINED = re.compile(r"(?:--env=|-e[= ]?)([A-Za-z_]\w*)", re.ASCII)


def passed_variables(command: str, args: list[str]) -> list[str]:
    """Each NAME of `-e NAME`. Docker silently passes nothing for one that it was not given itself."""
    if not any(os.path.basename(word) in _PROGRAMS for word in (command, *args[:1])):
        return []
    names = []
    for before, arg in pairwise(["", *args]):
        if re.fullmatch(r"--env|-[it]*e", before) and _NAME.fullmatch(arg):
            names.append(arg)
        elif joined := _JOINED.fullmatch(arg):
            names.append(joined[1])
    return names
