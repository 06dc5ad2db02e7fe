import json

import pytest

from warmline.config.importing.merge import import_file
from warmline.config.load import load


class Project:
    """A folder with a config, into which clients' files are imported."""

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "warmline.yaml"

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return path

    def take(self, servers, name=".mcp.json", **options):
        return import_file(self.write(name, {"mcpServers": servers}), self.config, **options)

    def one(self, entry, name=".mcp.json"):
        """The outcome of that entry, which is named `s`."""
        return self.take({"s": entry}, name).servers[0]

    @property
    def servers(self):
        return load(self.config).settings.servers


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CONFIG_HOME", "WARMLINE_CONFIG", "KEY", "ROOT", "PORT", "BASE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
