"""Finding the files whose names mark them as secrets, at a cost that each read can bear."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from warmline_tools.files.walk import SKIPPED

_SECRET_NAME = re.compile(r"\.env(rc)?([-._~].*)?|.*\.env|\.?warmline(\..*)?\.ya?ml([.~].*)?", re.IGNORECASE)
_SAMPLE_NAME = re.compile(r".*\b(example|sample|template|dist)(\.env)?", re.IGNORECASE)
_NEAREST_FOLDERS = 5000
_FEW_FOLDERS = 50
"""So few are searched afresh each time."""
_REUSE = 20
"""A longer search is reused for this many times its duration, up to a second, so that reads share it."""
_SETTLED_NS = 2_000_000_000
"""A folder can change twice within one tick of its clock, so a listing is kept only once it is this old."""


class _FolderListing(NamedTuple):
    secrets: Sequence[str] = ()
    folders: Sequence[str] = ()
    """Those to search."""


class _SecretSearch(NamedTuple):
    secrets: Sequence[str]
    expires: float


_last_searches: dict[str, _SecretSearch] = {}


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.fullmatch(name) is not None and not _SAMPLE_NAME.fullmatch(name)


def secrets_in(folder: str) -> Sequence[str]:
    return _listing(folder).secrets


def all_secrets_under(root: str) -> list[str]:
    return [secret for listing in _listings(root) for secret in listing.secrets]


def nearest_secrets_under(root: str) -> Sequence[str]:
    """Those in the shallowest folders. In a large tree the answer may be a moment old."""
    began = time.monotonic()
    last = _last_searches.get(root)
    if last and began < last.expires:
        return last.secrets
    listings = list(islice(_listings(root), _NEAREST_FOLDERS))
    secrets = [secret for listing in listings for secret in listing.secrets]
    if len(listings) > _FEW_FOLDERS:
        ended = time.monotonic()
        _last_searches[root] = _SecretSearch(secrets, ended + min(_REUSE * (ended - began), 1))
    return secrets


def _listings(root: str) -> Iterator[_FolderListing]:
    """Shallowest first. It costs a `stat` for each folder that has not changed."""
    folders = deque([root])
    while folders:
        listing = _listing(folders.popleft())
        folders += listing.folders
        yield listing


def _listing(folder: str) -> _FolderListing:
    try:
        changed = os.stat(folder).st_ctime_ns
        if time.time_ns() - changed < _SETTLED_NS:
            return _list_folder.__wrapped__(folder, changed)
        return _list_folder(folder, changed)
    except OSError:
        return _FolderListing()


@lru_cache(maxsize=4 * _NEAREST_FOLDERS)
def _list_folder(folder: str, changed: int) -> _FolderListing:
    with os.scandir(folder) as listing:
        entries = list(listing)
    secrets = [entry.path for entry in entries if is_secret_name(entry.name)]
    if any(entry.name == "pyvenv.cfg" for entry in entries):
        return _FolderListing(secrets)
    folders = [
        each.path for each in entries if each.name not in SKIPPED and each.is_dir(follow_symlinks=False)
    ]
    return _FolderListing(secrets, folders)
