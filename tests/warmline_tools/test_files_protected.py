import json
import os
import sys
from contextlib import closing

import pytest

from tests.harness import Daemon

SECRET = "hunter2"
KIT = "import helper\nfrom warmline_tools import Server\nserver = Server('mine')\n"
TREE = {
    ".env": SECRET,
    ".env.local": SECRET,
    "app/.env": SECRET,
    "app/prod.env": SECRET,
    "app/warmline.yaml": SECRET,
    "linked/values": SECRET,
    "vars.txt": SECRET,
    "common/keys": SECRET,
    "above": SECRET,
    ".env.example": "KEY=",
    ".env.test": "open",
    ".git/config": "",
    ".git/hooks/pre-push": "",
    "scripts/check": "",
    "bare/HEAD": "",
    "bare/objects/x": "",
    "bare/refs/x": "",
    "tools/mine.py": KIT,
    "tools/helper.py": "from lib import deep",
    "tools/lib/deep.py": "",
    "pack/__init__.py": "from . import inner",
    "pack/inner.py": "",
    "js/server.js": "",
    "run": "",
    "data.json": "{}",
}
SYMLINKS = {
    "notes.txt": ".env",
    "linked/.env": "values",
    "app/.env.shared": "../via/keys",
    "via": "common",
    "app/.envrc": "../above",
    "app/.env.later": "../common/later",
    "g": ".git",
    "t": "tools",
    "alias.py": "tools/mine.py",
    ".git/hooks/pre-commit": "../../scripts/check",
}
SERVERS = {
    "files": {"python": "warmline_tools.files", "args": [".", "--allow", ".env.test"]},
    "mine": {"python": "t/mine.py"},
    "pack": {"python": "pack"},
    "js": {
        "command": "no-such-launcher",
        "args": ["node", "--env-file=vars.txt", "js/server.js", "data.json"],
    },
    "sh": {"command": "sh", "args": ["-c", "exec sh run"]},
    "later": {"command": "./bin/later"},
}
HIDDEN = [
    *(name for name, content in TREE.items() if content == SECRET),
    *("warmline.yaml", "./app/../warmline.yaml", "WARMLINE.YAML", ".ENV", ".env/", ".env/.", "new/.env.prod"),
    *("notes.txt", "linked/.env", "hard-env", "hard-config", "new/warmline.yaml", ".warmline/protected.json"),
]
READ_ONLY = [
    *(
        ".git/config",
        ".git/hooks/pre-push",
        ".git/hooks/pre-commit",
        "g/config",
        "scripts/check",
        "bare/HEAD",
    ),
    *("tools/mine.py", "t/mine.py", "alias.py", "tools/helper.py", "tools/lib/deep.py", "pack/inner.py"),
    *("js/server.js", "run"),
]
NOT_CREATED = [
    *(
        ".git/hooks/new",
        ".GIT/hooks/new",
        "app/.git",
        "app/.git/config",
        "bin/later",
        "node_modules/x/index.js",
    ),
    *("tools/json.py", "tools/msgspec/__init__.py", "tools/helper/__init__.py", "tools/lib/__init__.py"),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protected")
    for name, content in TREE.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    for name, target in SYMLINKS.items():
        (folder / name).symlink_to(target)
    with closing(Daemon(folder, {"servers": SERVERS}, fork=True)) as running:
        os.link(folder / "app/.env", folder / "hard-env")
        os.link(folder / "warmline.yaml", folder / "hard-config")
        running.line = running.start()
        yield running


def refusal(line, tool, path, **args):
    return line.refused("tools.call", tool=f"files__{tool}", args={"path": path, **args}).message


def test_config_and_secrets_are_neither_read_nor_changed(project):
    for path in HIDDEN:
        assert "may not" in refusal(project.line, "read", path), path
        assert "may not" in refusal(project.line, "delete", path), path
        assert "may not" in refusal(project.line, "write", path.rstrip("/"), content=""), path
    assert "may not" in refusal(project.line, "read", str(project.folder / ".env"))


def test_target_of_a_link_is_protected_before_it_exists_and_as_soon_as_it_is_linked(project):
    assert "may not" in refusal(project.line, "write", "common/later", content="")
    project.line.value("files__write", path="common/plain", content="")
    (project.folder / "js/.env").symlink_to("../common/plain")
    assert "may not" in refusal(project.line, "read", "common/plain")


def test_searches_leave_secrets_out(project):
    for glob in ("**", ".env", "*/*", "./.env"):
        assert project.line.value("files__grep", pattern=f"{SECRET}|servers", glob=glob) == []
    listed = set(project.line.value("files__glob", pattern="**"))
    # Their names tell nothing.
    assert listed & set(HIDDEN) == {"hard-env", "hard-config", "linked/values", "common/keys", "above"}


def test_git_and_code_are_read_and_never_changed(project):
    for path in READ_ONLY:
        assert project.line.value("files__read", path=path) == (project.folder / path).read_text()
        assert "may not" in refusal(project.line, "delete", path), path
    for path in READ_ONLY + NOT_CREATED:
        assert "may not" in refusal(project.line, "write", path, content=""), path


@pytest.mark.parametrize("link", ["t", "g", "via"])
def test_link_that_leads_to_them_cannot_make_way_for_something_else(project, link):
    assert "may not" in refusal(project.line, "delete", link)


def test_everything_else_stays_open(project):
    names = [".env.example", ".env.test", ".gitignore", ".github/ci.yml", "data.json", "environment.py"]
    for path in [*names, "tools/notes.py", "pack/unused.py", "app/json.py", "js/README.md"]:
        token = project.line.value("files__write", path=path, content="new")["undo"]
        assert project.line.value("files__read", path=path) == "new"
        project.line.value("files__restore", token=token)


def test_server_that_is_added_later_is_protected_at_once_and_from_an_undo(project):
    line = project.line
    token = line.value("files__write", path="added.py", content="")["undo"]
    line.ask("servers.add", name="added", server={"command": sys.executable, "args": ["added.py"]})
    assert "may not" in refusal(line, "write", "added.py", content="")
    assert "may not" in line.refused("tools.call", tool="files__restore", args={"token": token}).message


def test_config_of_any_name_is_protected_and_so_is_what_a_reload_adds(daemon, tmp_path):
    config = {"servers": {"files": {"python": "warmline_tools.files"}}}
    running = daemon(config)
    (tmp_path / "warmline.yaml").rename(tmp_path / "agents.json")
    (tmp_path / "warmline.yaml").symlink_to("agents.json")
    line = running.start()
    assert "may not" in refusal(line, "read", "agents.json")
    line.value("files__write", path="mine.py", content="")
    config["servers"]["mine"] = {"python": "mine.py"}
    (tmp_path / "agents.json").write_text(json.dumps(config))
    assert line.ask("reload")["changed"] == []
    assert "may not" in refusal(line, "write", "mine.py", content="")


def test_undo_copies_stay_within_their_limit_and_the_oldest_go_first(launch, tmp_path):
    (root := tmp_path / "root").mkdir()
    env = {"WARMLINE_STATE_DIR": str(tmp_path / "state")}
    pool = [launch("warmline_tools.files", root, "--undo-limit", "1MB", env=env) for _ in range(2)]
    tokens = []
    for number in range(12):
        tokens.append(pool[number % 2].value("write", path="a", content=f"{number:<200000}")["undo"])
        assert sum(path.stat().st_size for path in tmp_path.glob("state/files-undo/*/*")) <= 1024 * 1024
    for token in reversed(tokens[-3:]):
        pool[0].value("restore", token=token)
    assert (root / "a").read_text().strip() == "8"
    assert "--undo-limit" in pool[0].failure("restore", token=tokens[1])
    (root / "big").write_bytes(bytes(2_000_000))
    assert "--undo-limit" in pool[0].failure("delete", path="big")
    assert (root / "big").stat().st_size == 2_000_000
