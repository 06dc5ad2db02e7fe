import os

import pytest

FILES = {"servers": {"files": {"python": "warmline_tools.files", "args": ["root"]}}}


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / "a.bin").write_bytes(b"\xff\0old")
    (root / "a.bin").chmod(0o751)
    return root


@pytest.fixture
def files(launch, root, tmp_path):
    return launch("warmline_tools.files", root, env={"WARMLINE_STATE_DIR": str(tmp_path / "state")})


def tree(root):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {path: (path.lstat().st_mode, content(path)) for path in root.rglob("*")}


def changes(root):
    (root / "big").write_bytes(os.urandom(1 << 20) * 40)
    (root / "big").chmod(0o400)
    (root / "link").symlink_to("nowhere")
    item = {"$from": "item"}
    new = [f"x/y/{n}" for n in range(8)]
    return {
        "one": {"tool": "files__write", "args": {"path": "a.bin", "content": "one"}},
        "two": {"tool": "files__write", "args": {"path": "a.bin", "content": "two"}, "after": ["one"]},
        "new": {"tool": "files__write", "for_each": new, "args": {"path": item, "content": ""}},
        "gone": {"tool": "files__delete", "for_each": ["big", "link"], "args": {"path": item}},
    }


def test_failed_plan_leaves_the_files_as_they_were(daemon, root):
    steps, before = changes(root), tree(root)
    steps["bad"] = {"tool": "files__read", "args": {"path": "missing"}, "after": list(steps)}
    report = daemon(FILES).start().run({"on_error": "rollback", "steps": steps})
    assert report["status"] == "rolled_back" and report["steps"]["two"]["status"] == "undone"
    assert tree(root) == before


def test_run_is_rolled_back_after_a_crash(daemon, root):
    steps, before, served = changes(root), tree(root), daemon(FILES)
    assert served.start().run({"steps": steps}, run="r")["status"] == "succeeded"
    assert (root / "a.bin").read_text() == "two" and not (root / "big").exists()
    served.kill()
    assert served.start().ask("runs.rollback", run="r")["status"] == "rolled_back"
    assert tree(root) == before
    assert not list(served.state_dir.rglob("*.copy"))


@pytest.mark.parametrize("change", [("write", "a.bin"), ("write", "new"), ("delete", "a.bin")])
def test_file_changed_since_is_not_clobbered(files, root, change):
    tool, path = change
    token = files.value(tool, path=path, **{"content": "ours"} if tool == "write" else {})["undo"]
    (root / path).write_text("theirs")
    assert "has changed since" in files.failure("restore", token=token)
    assert (root / path).read_text() == "theirs"


def test_second_restore_does_not_undo_a_later_write(files, root):
    token = files.value("write", path="a.bin", content="new")["undo"]
    assert files.value("restore", token=token) == {"path": "a.bin"}
    files.value("write", path="a.bin", content="new")
    assert files.value("restore", token=token) == {"path": "a.bin"}
    assert (root / "a.bin").read_text() == "new"


def test_restore_stays_inside_the_root(files, root, tmp_path):
    for token in ("", "0" * 32, "../../../root/a.bin", str(root / "a.bin")):
        assert "Nothing is kept" in files.failure("restore", token=token)
    files.value("write", path="d/f", content="x")
    token = files.value("delete", path="d/f")["undo"]
    (root / "d").rename(tmp_path / "outside")
    (root / "d").symlink_to(tmp_path / "outside")
    assert "outside the root" in files.failure("restore", token=token)
    assert os.listdir(tmp_path / "outside") == []


def test_nothing_changes_unless_the_old_content_can_be_kept(files, root, tmp_path):
    (tmp_path / "state").touch()
    assert "Cannot keep" in files.failure("write", path="a.bin", content="new")
    assert "Cannot keep" in files.failure("delete", path="a.bin")
    assert (root / "a.bin").read_bytes() == b"\xff\0old"


def test_alone_it_keeps_copies_in_the_users_state_folder_until_they_are_old(launch, root):
    env = {"WARMLINE_STATE_DIR": "", "XDG_STATE_HOME": str(root / "home")}
    token = launch("warmline_tools.files", root, env=env).value("delete", path="a.bin")["undo"]
    kept = list((root / "home/warmline").rglob(f"{token}*"))
    for path in kept:
        os.utime(path, (0, 0))
    files = launch("warmline_tools.files", root, env=env)
    assert files.value("glob", pattern="**") == []
    files.value("write", path="b", content="")
    assert [path.exists() for path in kept] == [False, False]
    assert "30 days" in files.failure("restore", token=token)
