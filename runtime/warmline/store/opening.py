"""Opens the kind of store that the settings ask for.

To add a kind, implement `Store` of `base.py`, with `shared` set if daemons share it. Accept its URL in
`config/store_url.py`, and choose it here. `cli/transfer.py` takes any store with a URL to be readable beside
a daemon. Add it to the fixture in `tests/store/conftest.py`, so that the contract's tests hold it.
"""

from __future__ import annotations

from importlib.util import find_spec

from warmline.base.errors import Unavailable
from warmline.config.settings import Settings
from warmline.store.base import Store
from warmline.store.sqlite import SqliteStore, check_format

_FILE = "store.db"


def check_store(settings: Settings) -> None:
    """Raise `Unavailable` for what would stop `open_store` and shows without writing or connecting."""
    if settings.store is None:
        check_format(settings.state_dir / _FILE)
    elif find_spec("redis") is None:
        raise Unavailable("A store on Redis needs redis-py. Run `pip install 'warmline[redis]'`.")


async def open_store(settings: Settings) -> Store:
    """Raises `Unavailable` if the store cannot be used. A Redis that is only down still opens."""
    if settings.store is None:
        return await SqliteStore.open(settings.state_dir / _FILE)
    check_store(settings)
    from warmline.store.redis import RedisStore

    return await RedisStore.open(settings.store, lease=settings.lease)
