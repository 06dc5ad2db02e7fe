"""One plan across servers that others wrote. `make servers` installs them."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ListRootsResult, Root

import warmline
from tests.harness import ROOT, SERVERS, alive, missing
from tests.servers.launch import listening
from warmline.base.locate import locate
from warmline.client import process
from warmline.config.importing.merge import import_file

pytestmark = pytest.mark.slow

FILESYSTEM = ROOT / ".tools/node/node_modules/.bin/mcp-server-filesystem"
GIT = ROOT / ".tools/servers/bin/mcp-server-git"
OLD_SDK = ROOT / ".tools/mcp1/bin/python"

TEXTS = {"a.md": "one two three\n", "b.md": "naïve café\n", "c.md": "four five six seven\n"}
REPO = {"$from": "inputs", "path": "repo"}
PLAN = {
    "steps": {
        "find": {"tool": "fs__search_files", "args": {"path": REPO, "pattern": "*.md"}},
        "log": {"tool": "git__git_log", "args": {"repo_path": REPO}},
        "read": {
            "tool": "fs__read_text_file",
            "for_each": {"$from": "inputs", "path": "files"},
            "args": {"path": {"$from": "item"}},
        },
        "digest": {
            "tool": "sdk__sha256",
            "for_each": {"$from": "read", "path": "[].content"},
            "args": {"text": {"$from": "item"}},
        },
        "words": {"tool": "kit__count_words", "args": {"texts": {"$from": "read", "path": "[].content"}}},
        "save": {
            "tool": "fs__write_file",
            "args": {"path": {"$text": [REPO, "/words.txt"]}, "content": {"$text": [{"$from": "words"}]}},
        },
        "status": {"tool": "git__git_status", "args": {"repo_path": REPO}, "after": ["save"]},
    },
    "output": {
        "found": {"$from": "find", "path": "content"},
        "digests": {"$from": "digest", "path": "[].result"},
        **{step: {"$from": step} for step in ("log", "words", "status")},
    },
}


def git(folder, *args):
    who = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *who, *args], cwd=folder, env=env, text=True)


def make_repository(folder):
    """Commit each text, and return the commits, newest first."""
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    for name, text in TEXTS.items():
        (folder / name).write_text(text, encoding="utf-8")
        git(folder, "add", name)
        git(folder, "commit", "-q", "-m", f"Add {name}")
    return git(folder, "rev-list", "HEAD").split()


def servers(repo, port):
    return {
        "fs": {"command": str(FILESYSTEM), "args": [str(repo)]},
        "git": {"command": str(GIT), "args": ["--repository", str(repo)]},
        "sdk": {"url": f"ws://127.0.0.1:{port}"},
        "kit": {"python": str(SERVERS / "kit.py")},
    }


def needs_servers():
    for program in (FILESYSTEM, GIT, OLD_SDK, "git", "node"):
        if not shutil.which(program):
            missing(f"{program} (see `make servers`)")


@pytest.fixture
def config(tmp_path):
    needs_servers()
    path = tmp_path / "warmline.yaml"
    with listening([OLD_SDK, SERVERS / "sdk_websocket.py"], tmp_path) as port:
        path.write_text(json.dumps({"servers": servers(tmp_path / "repo", port)}))
        yield path
        process.stop(locate(path))


def test_one_plan_across_real_servers_gives_the_true_answers_cold_and_warm(config, tmp_path):
    repo = tmp_path / "repo"
    commits, files = make_repository(repo), [str(repo / name) for name in TEXTS]
    daemons = set()
    for warm in (False, True):
        with warmline.connect(config=config) as wl:
            run = wl.run(PLAN, inputs={"repo": str(repo), "files": files})
        daemons.add(process.holder(locate(config)))
        assert run.status == "succeeded", run.error
        output = run.output
        assert sorted(output["found"].splitlines()) == files
        assert output["digests"] == [hashlib.sha256(text.encode()).hexdigest() for text in TEXTS.values()]
        assert re.findall(r"\b[0-9a-f]{40}\b", output["log"]) == commits
        assert output["words"] == 9
        assert (repo / "words.txt").read_text() == "9"
        assert "words.txt" in output["status"]
        assert (run.steps["words"].cached, run.steps["save"].cached) == (warm, False)
        (repo / "words.txt").unlink()
    (pid,) = daemons
    assert alive(pid)


@pytest.mark.parametrize("door", ["python", "mcp"])
async def test_plan_that_checks_out_between_two_reads_writes_what_is_on_the_new_branch(tmp_path, door):
    """With the starter config and the two official servers, one of them given a ttl."""
    needs_servers()
    repo = tmp_path / "repo"
    make_repository(repo)
    git(repo, "checkout", "-q", "-b", "next")
    (repo / "a.md").write_text("next\n")
    git(repo, "commit", "-qam", "Rewrite a.md")
    git(repo, "checkout", "-q", "main")
    config = repo / "warmline.yaml"
    subprocess.run([sys.executable, "-m", "warmline", "init", "-c", config], check=True, capture_output=True)
    official = {name: servers(repo, 0)[name] for name in ("fs", "git")}
    official["fs"]["tools"] = {"read_text_file": {"ttl": "1h"}}
    entries = "".join(f"  {name}: {json.dumps(server)}\n" for name, server in official.items())
    config.write_text(config.read_text().replace("servers:\n", f"servers:\n{entries}", 1))

    files = {"tool": "files__read", "args": {"path": "a.md"}}
    fs = {"tool": "fs__read_text_file", "args": {"path": str(repo / "a.md")}}
    checkout = {"tool": "git__git_checkout", "args": {"repo_path": str(repo), "branch_name": "next"}}
    text = {"$text": [{"$from": "files"}, {"$from": "fs", "path": "content"}]}
    steps = {
        "old": files,
        "old_fs": fs,
        "checkout": checkout | {"after": ["old", "old_fs"]},
        "files": files | {"after": ["checkout"]},
        "fs": fs | {"after": ["checkout"]},
        "write": {"tool": "fs__write_file", "args": {"path": str(repo / "a.md"), "content": text}},
    }
    plan = {"steps": steps, "output": [{"$from": "old"}, {"$from": "old_fs", "path": "content"}]}
    relay = StdioServerParameters(command=sys.executable, args=["-m", "warmline", "mcp", "-c", str(config)])
    try:
        if door == "python":
            async with warmline.aconnect(config=config) as wl:
                run = await wl.run(plan)
            report = {"status": run.status, "output": run.output}
        else:
            async with Client(relay) as client:
                report = (await client.call_tool("warmline__run_plan", {"plan": plan})).structured_content
    finally:
        process.stop(locate(config))
    assert (report["status"], report["output"]) == ("succeeded", [TEXTS["a.md"]] * 2)
    assert (repo / "a.md").read_text() == "next\nnext\n"


@pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
async def test_official_client_works_in_two_projects_at_once_through_one_imported_entry(tmp_path):
    needs_servers()
    projects = [tmp_path.resolve() / name for name in ("a", "b ü")]
    for project in projects:
        make_repository(project)
        git(project, "checkout", "-q", "-b", f"branch-{project.name[0]}")
    a, b = projects
    (file := a / ".vscode/mcp.json").parent.mkdir()
    official = {name: servers("${workspaceFolder}", 0)[name] for name in ("fs", "git")}
    file.write_text(json.dumps({"servers": official}))
    config = tmp_path / "user/warmline.yaml"
    entry = import_file(file, config).snippet["servers"]["warmline"]
    wanted = {"fs__write_file", "git__git_status"}

    def client(cwd, *flags, root=None, **options):
        async def list_roots(context):
            return ListRootsResult(roots=[Root(uri=root.as_uri())])

        relay = StdioServerParameters(command=entry["command"], args=[*entry["args"], *flags], cwd=cwd)
        return Client(relay, list_roots_callback=root and list_roots, **options)

    async def work(own, other, connecting):
        async with connecting as mcp:
            # A list does not wait long for a server that is starting.
            async with asyncio.timeout(60):
                while not wanted <= {tool.name for tool in (await mcp.list_tools()).tools}:
                    await asyncio.sleep(0.05)
            name = f"{id(connecting)}.txt"
            await mcp.call_tool("fs__write_file", {"path": name, "content": own.name})
            assert ((own / name).read_text(), (other / name).exists()) == (own.name, False)
            status = (await mcp.call_tool("git__git_status", {"repo_path": str(own)})).content[0].text
            assert f"branch-{own.name[0]}" in status
            assert name in status
            assert (await mcp.call_tool("fs__read_text_file", {"path": str(other / "a.md")})).is_error
            assert (await mcp.call_tool("git__git_status", {"repo_path": str(other)})).is_error

    try:
        await asyncio.gather(
            work(a, b, client(a)),
            work(b, a, client(a, root=b, mode="legacy")),
            work(a, b, client(b, root=a, mode="2026-07-28")),
            work(b, a, client(a, "--workspace", str(b), root=a)),
        )
        with warmline.connect(config=config) as wl:
            assert [server.connections for server in wl.status().servers.values()] == [2, 2]
    finally:
        process.stop(locate(config))
