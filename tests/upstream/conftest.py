import pytest

from tests.servers.web import Web


@pytest.fixture
def web():
    """`web(...)` starts an HTTP server, or with `kind` another listener, that ends with the test."""
    made = []

    def make(*args, kind=Web, **options):
        made.append(kind(*args, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()
