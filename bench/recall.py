"""Recall@10 through a real daemon, with the embedding model and without.

    python bench/recall.py DATA_FOLDER

DATA_FOLDER holds conversations.jsonl: a line has `items` for memory.store and `questions`, each a `query`
and the ids of its `evidence`. A question scores the share of its evidence among the first ten items.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import warmline

MODES = {"hybrid": "auto", "lexical": "off"}


@contextmanager
def daemon(settings):
    """The config file of a daemon that starts on first use and is stopped afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "warmline.yaml")
        config.write_text(json.dumps(settings))
        try:
            yield config
        finally:
            stop = [sys.executable, "-m", "warmline", "stop", "-c", config]
            subprocess.run(stop, check=True, capture_output=True)


def recall(wl, query, mode):
    found = wl.request("memory.recall", {"query": query, "limit": 10})
    if found["mode"] != mode:
        sys.exit(f"Recall was {found['mode']}, not {mode}. Install the semantic extra.")
    return {item["id"] for item in found["items"]}


def shares(wl, conversation, mode):
    wl.request("memory.store", {"items": conversation["items"], "wait": True})
    for question in conversation["questions"]:
        evidence = set(question["evidence"])
        yield len(evidence & recall(wl, question["query"], mode)) / len(evidence)


def measure(conversations, mode):
    scores = []
    with daemon({"memory": {"embeddings": MODES[mode]}}) as config:
        for number, conversation in enumerate(conversations):
            with warmline.connect(config=config, namespace=f"conversation-{number}") as wl:
                scores.append(list(shares(wl, conversation, mode)))
    every = [share for each in scores for share in each]
    each = " ".join(f"{fmean(each):.3f}" for each in scores)
    print(f"{mode}: {fmean(every):.3f} over {len(every)} questions; by conversation: {each}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    options = parser.parse_args()
    if not (source := options.data_folder / "conversations.jsonl").is_file():
        parser.error(f"{source} does not exist")
    conversations = [json.loads(line) for line in source.read_bytes().splitlines()]
    for mode in options.modes:
        measure(conversations, mode)


if __name__ == "__main__":
    main()
