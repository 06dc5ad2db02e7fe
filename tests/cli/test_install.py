"""What a user installs works, with nothing of the checkout in reach."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.harness import ROOT, missing

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# Under a git hook, GIT_DIR would point these commands at the real repository.
LEAKS = ("PYTHONPATH", "VIRTUAL_ENV", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


def sh(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name not in LEAKS}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def uv():
    return shutil.which("uv") or shutil.which(ROOT / ".tools/uv/bin/uv") or missing("uv")


def assert_demo_runs(uv, requirement, folder):
    sh(uv, "venv", "--python", sys.executable, "venv", cwd=folder)
    sh(uv, "pip", "install", "--python", "venv/bin/python", requirement, cwd=folder)
    (empty := folder / "empty").mkdir()
    shown = sh(folder / "venv/bin/warmline", "demo", cwd=empty)
    assert "site-packages/warmline" in shown and shown.count("Succeeded in") == 2
    assert list(empty.iterdir()) == []


def test_demo_runs_from_the_wheel_that_a_git_url_builds(uv, tmp_path):
    git = shutil.which("git") or missing("git")
    # A repository of the test's own holds the working tree as it is now, committed or not.
    (repository := tmp_path / "repository").mkdir()
    for name in ("runtime", "tools", "pyproject.toml", "README.md", ".gitignore"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, repository / name)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Snapshot"]):
        sh(git, *command, cwd=repository)
    assert_demo_runs(uv, f"git+{repository.as_uri()}", tmp_path)
