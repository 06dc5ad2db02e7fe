"""The examples in the README and the manual, and a reader who types them."""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from tests.harness import ROOT, missing
from warmline.base.locate import locate
from warmline.client import process

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GIT_SERVER = ROOT / ".tools/servers/bin/mcp-server-git"
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str


BLOCKS = [
    Block(page.name, text.count("\n", 0, found.start()) + 1, found[1], dedent(found[2]))
    for page in PAGES
    for text in [page.read_text()]
    for found in FENCE.finditer(text)
]


def example(page, words):
    """The first block of the page that holds these words."""
    return next(block.text for block in BLOCKS if block.page == page and words in block.text)


class Reader:
    """Someone who types the examples into a git repository of their own."""

    def __init__(self, folder):
        if not GIT_SERVER.exists():
            missing("the git server from `make servers`")
        self.folder = folder
        path = os.pathsep.join([str(Path(sys.executable).parent), str(GIT_SERVER.parent), os.environ["PATH"]])
        self.env = os.environ | {"PATH": path, "HOME": str(folder), "HF_HUB_OFFLINE": "1"}
        self.env["XDG_CONFIG_HOME"] = str(folder / ".config")
        self.write("README.md", "Hello.\n")
        self.shell("git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm First")

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def run(self, *command):
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def shell(self, text):
        return self.run("sh", "-ec", text)

    def python(self, *texts):
        return self.run(sys.executable, "-c", "\n".join(texts))

    def close(self):
        for config in self.folder.rglob("warmline.yaml"):
            process.stop(locate(config))
