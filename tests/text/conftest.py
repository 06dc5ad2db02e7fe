import pytest

from warmline.text.embeddings import Embedder
from warmline.text.index import Index


@pytest.fixture
async def embedder():
    """Off, until a test configures it."""
    embedder = Embedder("off")
    yield embedder
    await embedder.close()


@pytest.fixture
async def model(embedder):
    embedder.configure("auto")
    assert await embedder.ready(), embedder.why_not
    return embedder


@pytest.fixture
async def index(tmp_path, embedder):
    index = Index(tmp_path / "index", embedder)
    yield index
    await index.close()


@pytest.fixture
def model_folder(tmp_path, model):
    """The default model in a folder, with a file changed just enough to count as another."""
    from huggingface_hub import try_to_load_from_cache

    folder = tmp_path / "mine"
    folder.mkdir()
    (folder / "model.onnx").symlink_to(try_to_load_from_cache(model.name, "onnx/model.onnx"))
    with open(try_to_load_from_cache(model.name, "tokenizer.json"), "rb") as tokenizer:
        (folder / "tokenizer.json").write_bytes(tokenizer.read() + b"\n")
    return folder
