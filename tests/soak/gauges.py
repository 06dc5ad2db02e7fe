"""What the daemon holds, sampled over a soak, and whether it grew."""

import re
from statistics import median

import psutil

from tests.web import fetch

# How far the median of the last third may stand above that of the middle third. The first is warm-up.
SLACK = {"memory MB": 4, "descriptors": 8, "tasks": 20, "threads": 4, "processes": 2}


def sample(pid, url):
    process, metrics = psutil.Process(pid), fetch(url, "/metrics")[2].decode()
    return {
        "memory MB": process.memory_info().rss / 2**20,
        "descriptors": process.num_fds(),
        "tasks": float(re.search(r"^warmline_tasks (\S+)", metrics, re.MULTILINE)[1]),
        "threads": process.num_threads(),
        "processes": len(process.children(recursive=True)),
    }


def growth(samples):
    """A sentence for each gauge that did not stay flat."""
    third, found = len(samples) // 3, []
    for gauge, slack in SLACK.items():
        before = median(each[gauge] for each in samples[third:-third])
        after = median(each[gauge] for each in samples[-third:])
        if after > before + slack:
            found.append(f"{gauge} grew from {before:.0f} to {after:.0f}")
    return found
