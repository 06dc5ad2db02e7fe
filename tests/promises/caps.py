"""What the tests of limits share."""

import resource
import sys

import psutil

MB = 2**20
DOUBLING = "|".join(["[@,@]"] * 40)
ENDLESS = f"({DOUBLING}) == ({DOUBLING})"


def cap(pid):
    """The process may take 512 MB more than it has, and a minute's processor time. Only Linux can do this."""
    if sys.platform == "linux":
        most = psutil.Process(pid).memory_info().data + 512 * MB
        resource.prlimit(pid, resource.RLIMIT_DATA, (most, most))
        resource.prlimit(pid, resource.RLIMIT_CPU, (60, 60))


def workers(daemon):
    """The pids of those that work on slow paths and schemas."""
    children = psutil.Process(daemon.process.pid).children()
    return [child.pid for child in children if "warmline.base.worker" in " ".join(child.cmdline())]
