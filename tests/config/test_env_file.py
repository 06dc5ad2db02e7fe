import json

import pytest

from tests.where import where
from warmline.base import protected
from warmline.base.errors import BadFile
from warmline.config.load import load, warnings


def config_in(folder, **settings):
    path = folder / "warmline.yaml"
    path.write_text(json.dumps(settings, indent=1))
    return path


@pytest.mark.parametrize(
    "data",
    [
        b"TOKEN=pa$$w${ORD}",
        b"\xef\xbb\xbfTOKEN=pa$$w${ORD}\r\n",
        "# Secrets\r\n\r\nTOKEN=pa$$w${ORD}\r\n".encode("utf-16"),
        b"  export TOKEN = 'pa$$w${ORD}'  # Rotated in May.\n",
        b'TOKEN=old\nTOKEN="pa$$w${ORD}"\n',
    ],
)
def test_env_file_gives_the_same_value_however_it_is_saved(tmp_path, data):
    (tmp_path / ".env").write_bytes(data)
    config = load(config_in(tmp_path, env_file=".env", servers={"s": where("${TOKEN}")}))
    assert config.settings.servers["s"].args[-1] == "pa$$w${ORD}"
    assert "pa$$w${ORD}" in config.secrets


def test_servers_file_beats_the_configs_which_beats_the_environment(tmp_path):
    (tmp_path / "top").write_text("A=top\nB=top\n")
    (tmp_path / "own").write_text("A=own\nD=own\n")
    own = where("${A} ${B} ${C}", env_file="own", env={"D": "written"})
    path = config_in(tmp_path, env_file="top", servers={"own": own, "other": where("${A}")})
    servers = load(path, environment=dict.fromkeys("ABC", "shell")).settings.servers
    assert (servers["own"].args[-1], servers["own"].env) == ("own top shell", {"A": "own", "D": "written"})
    assert (servers["other"].args[-1], servers["other"].env) == ("top", {})


def test_bad_env_file_is_refused_with_its_line_and_without_its_text(tmp_path):
    path = config_in(tmp_path, env_file=".env")
    with pytest.raises(BadFile, match=r"warmline.yaml:2: env_file: .*\.env: No such file"):
        load(path)
    (tmp_path / ".env").write_text("A=1\n\nTOKEN: hunter2222\n")
    with pytest.raises(BadFile, match=r"\.env:3: This sets no variable") as caught:
        load(path)
    assert "hunter2222" not in caught.value.message


def test_changed_secret_takes_effect_on_reload_and_stays_hidden(daemon, tmp_path):
    (tmp_path / "top").write_text("SHARED=first-shared\n")
    (tmp_path / "own").write_text("OWN=first-own\n")
    servers = {
        "top": where(env={"GIVEN": "${SHARED}"}),
        "own": where(env_file="own"),
        "late": where(env_file="late"),
        "shell": where(env={"GIVEN": "${FROM_SHELL:-unset}"}),
    }
    http = {"listen": "127.0.0.1:0", "tokens": [{"token": "admin-token", "admin": True}]}
    made = daemon({"env_file": "top", "servers": servers, "http": http})
    wl = made.start()
    assert wl.value("own__env")["OWN"] == "first-own"
    assert not {"SHARED", "OWN"} & wl.value("top__env").keys()
    refusal = wl.refused("tools.call", tool="late__env").message
    assert "late: No such file" in refusal
    assert "Check servers.late.env_file (" in refusal
    assert ["late does not exist" in warning for warning in warnings(load(made.config))] == [True]
    kept_from_files = protected.decode(protected.read(made.state_dir)).secrets
    assert {str(tmp_path / name) for name in ("top", "own", "late")} <= set(kept_from_files)

    (tmp_path / "top").write_text("SHARED=second-shared\n")
    (tmp_path / "own").write_text("OWN=second-own\n")
    (tmp_path / "late").write_text("LATE=here\n")
    assert wl.ask("reload")["changed"] == ["top", "own", "late"]
    assert wl.value("top__env")["GIVEN"] == "second-shared"
    assert wl.value("own__env")["OWN"] == "second-own"
    assert wl.value("late__env")["LATE"] == "here"
    assert "refused ***" in wl.refused("tools.call", tool="own__leak", args={"name": "OWN"}).message

    assert made.connect(token="admin-token").refused("reload", env={"FROM_SHELL": "x"}).kind == "denied"
    assert wl.ask("reload", env={"FROM_SHELL": "set", "DISPLAY": ":7"})["changed"] == ["shell"]
    assert wl.ask("reload")["changed"] == []
    seen = wl.value("shell__env")
    assert (seen["GIVEN"], seen["DISPLAY"], "FROM_SHELL" in seen) == ("set", ":7", False)
