import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from warmline.base.errors import BadFile, Unavailable
from warmline.base.locate import locate, prepare


@pytest.fixture
def folder(monkeypatch):
    """The current folder. Its path is short, so a default socket stays in it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        made = Path(name).resolve()
        monkeypatch.chdir(made)
        monkeypatch.setattr("warmline.base.locate._SHORT_ROOT", made)
        monkeypatch.setenv("XDG_CONFIG_HOME", str(made / "user"))
        yield made


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def mode(path):
    return path.stat().st_mode & 0o777


def test_search_order(folder, monkeypatch):
    assert locate().config == folder / "user/warmline/warmline.yaml"
    write(folder / "warmline.yaml")
    assert locate().config == folder / "warmline.yaml"
    monkeypatch.setenv("WARMLINE_CONFIG", str(write(folder / "env.yaml")))
    assert locate().config == folder / "env.yaml"
    assert locate(write(folder / "named.yaml")).config == folder / "named.yaml"


def test_search_goes_upwards_and_takes_only_a_file_that_the_user_owns(folder, monkeypatch):
    write(folder / "warmline.yaml")
    nearest = write(folder / "a/warmline.yaml")
    (folder / "a/b/warmline.yaml/c").mkdir(parents=True)
    monkeypatch.chdir(folder / "a/b/warmline.yaml/c")
    assert locate().config == nearest
    monkeypatch.setattr("os.geteuid", lambda: nearest.stat().st_uid + 1)
    assert locate().config == folder / "user/warmline/warmline.yaml"


def test_only_the_users_file_may_be_missing(folder):
    assert locate(locate().config) == locate()
    with pytest.raises(BadFile, match=r"gone\.yaml: No such file"):
        locate("gone.yaml")


def test_every_spelling_gives_one_place(folder):
    config = write(folder / "a/w.yaml")
    (folder / "link").symlink_to("a")
    (folder / "link.yaml").symlink_to(config)
    (place,) = {locate(name) for name in (config, "a/w.yaml", "a/../a/w.yaml", "link/w.yaml", "link.yaml")}
    state = folder / "a/.warmline"
    assert (place.socket, place.lock, place.log) == (state / "socket", state / "lock", state / "daemon.log")


@pytest.mark.parametrize(
    "text",
    [
        "state_dir: st",
        "\ufeffstate_dir: 'st' # here\r\n",
        '{\n\t"state_dir": "st"\n}',
        "{servers: {}, state_dir: st}",
        "servers: {a: {env: {state_dir: other, X: &x st}}}\nstate_dir: *x",
        "state_dir: ${WARMLINE_UNSET:-st}",
        "<<: {state_dir: st}",
        "state_dir: st\nservers: [",
        "state_dir: st\ndrain: 1\ndrain: 2",
        '{"drain": 1, "state_dir": "st", "servers": {',
        "servers:\n\ta: [\n  state_dir: other\nstate_dir: st",
        "drain: ${WARMLINE_UNSET}\nstate_dir: st",
        '{\n\t"drain": ,,\n\t"state_dir": "st",\n',
    ],
)
def test_state_dir_is_found_even_in_a_broken_file(folder, text):
    assert locate(write(folder / "w.yaml", text)).socket == folder / "st/socket"


def test_yaml_is_not_imported_unless_it_is_needed(folder):
    write(folder / "warmline.yaml", "# state_dir: x\nservers: {}")
    code = "import sys, warmline.base.locate as m; m.locate(); assert 'ruamel.yaml' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_long_default_socket_moves_to_a_private_path_that_binds(folder, monkeypatch):
    config = write(folder / ("d" * 150) / "w.yaml")
    prepare(place := locate(config))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(place.socket))
    assert mode(place.socket.parent) == 0o700
    monkeypatch.setenv("TMPDIR", str(folder / "other"))
    assert locate(config) == place
    assert locate(write(folder / ("e" * 150) / "w.yaml")).socket != place.socket


def test_short_folder_that_others_can_enter_is_refused(folder):
    place = locate(config := write(folder / ("d" * 150) / "w.yaml"))
    (shared := folder / f"warmline-{os.geteuid()}").mkdir()
    shared.chmod(0o755)
    for attempt in (lambda: prepare(place), lambda: locate(config)):
        with pytest.raises(Unavailable, match="0700"):
            attempt()


def test_long_explicit_socket_is_an_error(folder):
    with pytest.raises(BadFile, match=r"w\.yaml:2: socket: .*Shorten"):
        locate(write(folder / "w.yaml", "\nsocket: " + "s" * 150))


def test_new_state_dir_is_private_and_ignores_itself(folder):
    prepare(place := locate(write(folder / "w.yaml", "socket: run/s")))
    prepare(place)
    assert mode(place.state_dir) == mode(folder / "run") == 0o700
    assert (place.state_dir / ".gitignore").read_text() == "*\n"


def test_users_own_folder_is_left_as_it_is(folder):
    folder.chmod(0o755)
    prepare(locate(write(folder / "w.yaml", "state_dir: .")))
    assert (mode(folder), os.listdir(folder)) == (0o755, ["w.yaml"])


def test_state_dir_that_is_a_file_names_the_fix(folder):
    with pytest.raises(Unavailable, match="Set state_dir"):
        prepare(locate(write(folder / "w.yaml", "state_dir: w.yaml")))
