import os
from unittest.mock import ANY

import psutil
import pytest

from tests.harness import until
from warmline_tools.files.search import MAX_QUICK

TREE = ["a.md", "[id].ts", "src/b.py", "src/deep/c.md", ".git/d.md", "node_modules/x/e.md", "env/pyvenv.cfg"]
SECRETS = ["state/s.md", "src/.warmline/s.md", "../root-outside/s.md"]


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    for name in TREE + SECRETS:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"one\r\ntwo\nthree")
    links = {
        "out": "../root-outside",
        "out.md": "../root-outside/s.md",
        "loop": "loop",
        "src/up": "..",
        "st": "state",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.md")
    return root


@pytest.fixture
def files(launch, root):
    return launch(
        "warmline_tools.files", root, "--timeout", "1s", env={"WARMLINE_STATE_DIR": str(root / "state")}
    )


def test_glob_skips_clutter_unless_it_is_named(files, root):
    for pattern, paths in {
        "**": ["[id].ts", "a.md", "src/b.py", "src/deep/c.md"],
        f"{root}/*.md": ["a.md"],
        "./src/**/*.{py,md}": ["src/b.py", "src/deep/c.md"],
        "**/node_modules/**": ["node_modules/x/e.md"],
        "env/*": ["env/pyvenv.cfg"],
        "[id].ts": ["[id].ts"],
        "{out,st,state,src/.warmline}/*": [],
    }.items():
        assert files.value("glob", pattern=pattern) == paths
    assert "under the root" in files.failure("glob", pattern="../*")


def test_nothing_outside_the_root_or_in_a_state_folder_is_touched(files, root):
    for path in [
        *SECRETS,
        "out/s.md",
        "st/s.md",
        "loop/../out/s.md",
        str(root.parent / "root-outside/s.md"),
        "a\0",
    ]:
        files.failure("read", path=path)
        files.failure("write", path=path, content="x")
        files.failure("delete", path=path)
    assert "outside the root" in files.failure("write", path="out.md", content="x")
    assert files.value("delete", path="out.md") == {"path": "out.md", "undo": ANY}
    assert all((root / name).read_bytes() == b"one\r\ntwo\nthree" for name in SECRETS)


def test_read_keeps_bytes_and_refuses_what_is_not_text(files, root):
    assert files.value("read", path="a.md") == "one\r\ntwo\nthree"
    assert files.value("read", path="a.md", start=2, lines=1) == "two\n"
    (root / "big").write_text("top\n")
    os.truncate(root / "big", 40 << 20)
    (root / "binary").write_bytes(b"\xff")
    assert files.value("read", path="big", lines=1) == "top\n"
    causes = {"big": "32MB", "binary": "binary", "pipe.md": "regular", "src": "directory", "gone": "No such"}
    for path, cause in causes.items():
        assert cause in files.failure("read", path=path)


def test_grep_says_when_it_leaves_something_out(files, root):
    assert files.value("grep", pattern="^ONE$", glob="**/*.md", ignore_case=True) == [
        {"path": path, "line": 1, "text": "one"} for path in ("a.md", "src/deep/c.md")
    ]
    (root / "many").write_text("z\n" * 10_001 + "." * 9000 + "needle")
    assert "More than 10,000" in files.failure("grep", pattern="z")
    assert [match.get("truncated") for match in files.value("grep", pattern="z", limit=2)] == [None, True]
    [match] = files.value("grep", pattern="needle")
    assert match["clipped"] and match["text"].endswith("needle")


def test_bad_or_catastrophic_pattern_fails_only_its_call(files, root):
    (root / "slow").write_text("a" * 60 + "!")
    assert "not a regular expression" in files.failure("grep", pattern="(")
    assert "stopped after 1s" in files.failure("grep", pattern="(a+)+$")
    assert len(files.value("grep", pattern="a!")) == 1


def test_write_replaces_in_one_step_keeps_the_mode_and_makes_folders(files, root):
    (root / "a.md").chmod(0o751)
    with (root / "a.md").open("rb") as before:
        assert files.value("write", path="a.md", content="é\r\n") == {
            "path": "a.md",
            "bytes": 4,
            "created": False,
            "undo": ANY,
        }
        assert before.read() == b"one\r\ntwo\nthree"
    assert (root / "a.md").read_bytes() == "é\r\n".encode() and (
        root / "a.md"
    ).stat().st_mode & 0o777 == 0o751
    assert files.value("write", path="x/y/z", content="")["created"]
    assert os.listdir(root / "x/y") == ["z"]
    assert "regular" in files.failure("write", path="pipe.md", content="")


def test_daemon_memoizes_a_read_that_is_given_a_ttl_until_a_write(serve, tmp_path):
    line = serve(files={"python": "warmline_tools.files", "tools": {"read": {"ttl": "5m"}}})
    for content in ("old", "new"):
        line.value("files__write", path="a.txt", content=content)
        replies = [line.call("files__read", {"path": "a.txt"}) for _ in range(2)]
        assert [(reply["value"], reply["cached"]) for reply in replies] == [(content, False), (content, True)]
    assert line.value("files__grep", pattern="^new") == [{"path": "a.txt", "line": 1, "text": "new"}]
    assert (
        line.refused("tools.call", tool="files__read", args={"path": ".warmline/daemon.log"}).kind
        == "tool_error"
    )


def test_slow_searches_make_way_and_end_when_their_callers_give_up(launch, root):
    (root / "slow").write_text("a" * 60 + "!")
    files = launch("warmline_tools.files", root, "--timeout", "10m")
    server = psutil.Process(files.process.pid)
    slow = [files.start("grep", pattern="(a+)+$") for _ in range(MAX_QUICK)]
    try:
        until(lambda: len(server.children()) == MAX_QUICK)
        assert len(files.value("grep", pattern="a!")) == 1
        for request in slow:
            files.cancel(request)
        until(lambda: len(server.children()) <= 1, "the abandoned searches to end")
    finally:
        for child in server.children():
            child.kill()
