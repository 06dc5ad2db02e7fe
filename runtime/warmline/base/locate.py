"""Which config applies, and where its daemon keeps its state and listens.

Every client runs this before its first call, so it parses the config only if that names `state_dir` or
`socket`. It finds those even when the rest is broken: `stop` and `reload` must still reach the daemon.
"""

from __future__ import annotations

import os
import re
import stat
import sys
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

from warmline.base.documents import ParsedDocument, parse_document
from warmline.base.errors import BadFile, InvalidRequest, Unavailable
from warmline.base.files import absolute, read_text
from warmline.base.variables import expand

FILE_NAME = "warmline.yaml"
LOGINS = "warmline-logins"
MAX_CONFIG_SIZE = 1024 * 1024

_KEYS = ("state_dir", "socket")
_MENTION = re.compile(r"""^(?![ \t]*#).*?\b(?:state_dir|socket)["']?[ \t]*:""", re.MULTILINE)
_FIRST_KEY = re.compile(r"""^([ \t]*)["'\w]""", re.MULTILINE)
_LONGEST_SOCKET = 107 if sys.platform == "linux" else 103
# Not TMPDIR or XDG_RUNTIME_DIR: a cron job and a desktop session must find the same daemon.
_SHORT_ROOT = Path("/tmp")


@dataclass(frozen=True, slots=True)
class Place:
    """Where one daemon lives. Every path is absolute."""

    config: Path
    state_dir: Path
    socket: Path

    @property
    def lock(self) -> Path:
        return self.state_dir / "lock"

    @property
    def log(self) -> Path:
        return self.state_dir / "daemon.log"


def locate(config: str | os.PathLike[str] | None = None) -> Place:
    """The place of that config's daemon, however the path is spelled. Creates nothing.

    Raises BadFile if the file, `state_dir` or `socket` cannot be used, and Unavailable if the
    socket's folder under /tmp is not private.
    """
    path = find_config(config)
    if not os.path.exists(path):
        return place_of(ParsedDocument(path, None))
    text = read_text(path, MAX_CONFIG_SIZE)
    if not _MENTION.search(text):
        return place_of(ParsedDocument(path, None))
    try:
        document = parse_document(path, text)
    except BadFile:
        document = _parse_keys_alone(path, text)
    return place_of(document)


def place_of(config: ParsedDocument) -> Place:
    """As `locate`, for a config that is already parsed. A value that is not text counts as left out."""
    path = config.path
    written = _written_paths(config)
    state_dir = _real(written.get("state_dir", path.parent / ".warmline"))
    if "socket" in written:
        return Place(path, state_dir, written["socket"])
    return Place(path, state_dir, _default_socket(state_dir))


def private_place(config: Path, folder: Path) -> Place:
    """For a daemon that keeps all it has in that folder, wherever its config says."""
    state_dir = folder / "state"
    return Place(config, state_dir, _default_socket(state_dir))


def find_config(config: str | os.PathLike[str] | None = None) -> Path:
    """`config`, else $WARMLINE_CONFIG, the nearest file or the user's, which alone may be missing."""
    named = config or os.environ.get("WARMLINE_CONFIG")
    if not named:
        return _nearest_config() or user_config()
    path = _real(os.path.expanduser(named))
    # A client names the user's file to the daemon that it starts, whether or not it exists.
    if not os.path.exists(path) and path != user_config():
        source = "the path" if config else "WARMLINE_CONFIG"
        raise BadFile(f"{path}: No such file. Correct {source}, or make one with `warmline init`.")
    return path


def _nearest_config() -> Path | None:
    """Above the current folder only the user's own file counts: anyone can leave one in /tmp."""
    if os.path.exists(FILE_NAME):
        return _real(FILE_NAME)
    with suppress(OSError):  # The current folder may have been removed.
        for folder in Path.cwd().parents:
            if _is_own_file(folder / FILE_NAME):
                return _real(folder / FILE_NAME)
    return None


def _is_own_file(path: Path) -> bool:
    """A link must be the user's too, or another could choose which of the user's files is run."""
    try:
        return path.is_file() and path.lstat().st_uid == path.stat().st_uid == os.geteuid()
    except OSError:
        return False


def user_config() -> Path:
    """The config that applies where no other does."""
    folder = os.environ.get("XDG_CONFIG_HOME", "")
    if not os.path.isabs(folder):
        folder = os.path.expanduser("~/.config")
    return _real(Path(folder, "warmline", FILE_NAME))


def logins_folder() -> Path:
    """Where all of the user's daemons keep OAuth logins. `files` servers know it by its name."""
    folder = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(folder):
        folder = os.path.expanduser("~/.local/state")
    return Path(folder, LOGINS)


def prepare(place: Place) -> None:
    """Make the state folder and the socket's folder. Safe to race. Raises Unavailable.

    A folder that already holds other files is the user's, so its mode and git's view of it stay.
    """
    try:
        place.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(place.state_dir.iterdir()):
            _make_private(place.state_dir)
        place.socket.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Unavailable(
            f"Cannot use the folder {error.filename}: {error.strerror}. "
            f"Set state_dir or socket in {place.config} to a place where you can write."
        ) from error
    if place.socket.parent == _short_folder():
        _require_private(place.socket.parent)


def _make_private(folder: Path) -> None:
    # A mounted volume can be writable and yet belong to someone else.
    with suppress(PermissionError):
        folder.chmod(0o700)
    (folder / ".gitignore").write_text("*\n")


def _real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(path))


def _default_socket(state_dir: Path) -> Path:
    if len(os.fsencode(state_dir / "socket")) <= _LONGEST_SOCKET:
        return state_dir / "socket"
    if os.path.lexists(_short_folder()):
        _require_private(_short_folder())
    return _short_folder() / f"{blake2b(os.fsencode(state_dir), digest_size=12).hexdigest()}.sock"


def _short_folder() -> Path:
    return _SHORT_ROOT / f"warmline-{os.geteuid()}"


def _require_private(folder: Path) -> None:
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise Unavailable(
            f"{folder} is not a folder of your own with mode 0700, so a socket there is not safe. "
            "Remove it, or set `socket` in the config to a short path."
        )


def _written_paths(config: ParsedDocument) -> dict[str, Path]:
    if not isinstance(config.value, dict):
        return {}
    paths = {}
    for key in _KEYS:
        text = config.value.get(key)
        if not isinstance(text, str):
            continue
        try:
            paths[key] = absolute(expand(text), config.path.parent)
            if key == "socket":
                _check_length(paths[key])
        except InvalidRequest as error:
            where = f"{config.path}:{config.line([key])}"
            raise BadFile(f"{where}: {key}: {error.message}", key=key, cause=error.message) from None
    return paths


def _check_length(socket: Path) -> None:
    size = len(os.fsencode(socket))
    if size > _LONGEST_SOCKET:
        raise InvalidRequest(
            f"The full path is {size} bytes long, and a socket's can be at most {_LONGEST_SOCKET}. "
            "Shorten it, or remove the key to have a short one chosen."
        )


def _parse_keys_alone(path: Path, text: str) -> ParsedDocument:
    """In a file that does not parse, the top-level entries for the two keys may still do so."""
    first_key = _FIRST_KEY.search(text)
    margin = first_key[1] if first_key else ""
    found = ParsedDocument(path, {})
    for key in _KEYS:
        name = rf"""["']?\b{key}["']?[ \t]*:"""
        on_own_line = rf"^{margin}({name}.*)"
        in_braces = rf"""\A\s*\{{.*?({name}[ \t]*(?:"[^"]*"|[^,}}\n]*))"""
        if entry := re.search(f"{on_own_line}|{in_braces}", text, re.MULTILINE):
            with suppress(BadFile):
                alone = parse_document(path, (entry[1] or entry[2]).strip().rstrip(",")).value
                if isinstance(alone, dict):
                    found.value |= alone
                    found.source_map.lines[key,] = text.count("\n", 0, entry.end()) + 1
    return found
