"""What the daemon holds, sampled over a soak, and whether it grew."""

import re
from itertools import combinations
from statistics import median

import psutil

from tests.web import fetch

# How far each may rise over the last two thirds of a soak. The first third is warm-up.
SLACK = {"memory MB": 1, "descriptors": 8, "tasks": 20, "threads": 4, "processes": 2}


def sample(pid, url):
    process, metrics = psutil.Process(pid), fetch(url, "/metrics")[2].decode()
    return {
        "memory MB": process.memory_info().rss / 2**20,
        "descriptors": process.num_fds(),
        "tasks": float(re.search(r"^warmline_tasks (\S+)", metrics, re.MULTILINE)[1]),
        "threads": process.num_threads(),
        "processes": len(process.children(recursive=True)),
    }


def rise(samples, gauge):
    """Over the last two thirds, by the median slope between any two samples, which no spike can move."""
    values = [each[gauge] for each in samples[len(samples) // 3 :]]
    pairs = combinations(enumerate(values), 2)
    slope = median((later - earlier) / (end - start) for (start, earlier), (end, later) in pairs)
    return slope * (len(values) - 1)


def growth(samples):
    """A sentence for each gauge that did not stay flat."""
    rises = {gauge: rise(samples, gauge) for gauge in SLACK}
    return [f"{gauge} rose by {risen:.1f}" for gauge, risen in rises.items() if risen > SLACK[gauge]]
