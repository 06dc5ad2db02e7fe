"""Ignores EOF and SIGTERM, and starts a descendant that also leaves the session. Notes both pids.

With arguments, it first runs as the server that they name.
"""

import os
import runpy
import signal
import sys
import time

signal.signal(signal.SIGTERM, signal.SIG_IGN)
escaped = os.fork() == 0
if escaped:
    os.setsid()
with open("pids", "a") as pids:
    pids.write(f"{os.getpid()}\n")
try:
    if sys.argv[1:] and not escaped:
        del sys.argv[0]
        runpy.run_path(sys.argv[0])
finally:
    time.sleep(120)
