import pytest

from warmline.store.sqlite import SqliteStore


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture(params=["sqlite"])
async def open_store(path):
    """Each call opens the same data again. Every kind of store is a parameter of this fixture."""
    opened = []

    async def open_again():
        opened.append(await SqliteStore.open(path))
        return opened[-1]

    yield open_again
    for store in opened:
        await store.close()


@pytest.fixture
async def store(open_store):
    return await open_store()
