"""A new agent process makes 20 calls to the real filesystem and git servers.

The time is from launching the agent to its printed answers: 12 reads of files and 8 of git. "Parallel" sends
them as one plan. Where a line does not say "memoized", the memo is passed by or empty.
langchain-mcp-adapters is sampled once, after the rounds.
"""

import json
import os
import subprocess
from time import perf_counter

from bench.speed.lines import Target, compare
from bench.speed.measure import check
from bench.speed.processes import ROOT, configure, program, running
from warmline.base.locate import locate
from warmline.client import process

_FILES = ROOT / ".tools/node/node_modules/.bin/mcp-server-filesystem"
_GIT = ROOT / ".tools/servers/bin/mcp-server-git"
_LANGCHAIN_PYTHON = ROOT / ".tools/peers-langchain/bin/python"
_MODULES = 11


async def task(bench):
    if not (_FILES.exists() and _GIT.exists()):
        raise SystemExit("The filesystem and git servers are not installed. Run `make servers`.")
    repository = _repository(bench.folder / "repository")
    servers = {
        "files": {"command": str(_FILES), "args": [str(repository)]},
        "git": {"command": str(_GIT), "args": ["--repository", str(repository)]},
    }
    calls, expected = zip(*_calls(repository), strict=True)
    job = bench.folder / "job.json"
    job.write_text(json.dumps({"servers": servers, "calls": calls}))
    memoized = {name: _memoizing(server, name, calls, repository) for name, server in servers.items()}
    warm, cold = configure(bench.folder, memoized), configure(bench.folder, memoized)

    def agent(name, *args, **options):
        return _agent(program(f"agent_on_{name}", job, *args, **options), expected)

    contenders = {
        "cold": _then_stop(agent("warmline", "plan", "memo", cold), cold),
        "warm": agent("warmline", "turns", "fresh", warm),
        "parallel": agent("warmline", "plan", "fresh", warm),
        "memo alone": agent("warmline", "turns", "memo", warm),
        "memo": agent("warmline", "plan", "memo", warm),
    }
    try:
        figures = await bench.interleave(contenders | ({"sdk": agent("sdk")} if bench.peers else {}))
    finally:
        for config in (warm, cold):
            process.stop(locate(config))
    if bench.peers:
        # It starts 22 servers, so more than one sample would take longer than all the rest.
        figures["langchain"] = await agent("langchain", python=_LANGCHAIN_PYTHON)()
    return _lines(figures, len(calls))


def _lines(figures, calls):
    def line(name, how, against="`mcp` SDK, each server opened once", peer="sdk", target=None):
        work = f"{calls}-call task, {how}"
        headline = peer == "sdk" and name in ("warm", "memo")
        return compare(
            work,
            "ms",
            "time",
            figures[name],
            against,
            figures.get(peer),
            target,
            share=True,
            headline=headline,
        )

    target, whole = Target(0.15, share=True), "warm, parallel and memoized"
    return [
        line("cold", "starting the daemon and its servers"),
        line("warm", "warm connections only"),
        line("parallel", "warm and parallel"),
        line("memo alone", "warm and memoized"),
        line("memo", whole, target=target),
        line("memo", whole, "langchain-mcp-adapters, default", "langchain", target),
    ]


def _repository(folder):
    def git(*args):
        author = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com"]
        plain = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        subprocess.run(["git", "-C", folder, *author, *args], check=True, capture_output=True, env=plain)

    folder.mkdir()
    git("init", "--initial-branch=trunk")
    for n in range(_MODULES):
        (folder / f"module_{n}.py").write_text("".join(f"VALUE_{n}_{k} = {n * k}\n" for k in range(200)))
        git("add", ".")
        git("commit", "--message", f"Add module {n}.")
    return folder


def _calls(repository):
    """Each call, and the text that its answer must hold."""
    at = {"repo_path": str(repository)}
    yield ("files", "list_directory", {"path": str(repository)}), "module_0.py"
    for path in sorted(repository.glob("*.py")):
        yield ("files", "read_text_file", {"path": str(path)}), path.read_text()
    yield ("git", "git_status", at), "trunk"
    yield ("git", "git_branch", at | {"branch_type": "local"}), "* trunk"
    yield ("git", "git_log", at | {"max_count": _MODULES}), "Add module 0."
    for back in range(5):
        yield ("git", "git_show", at | {"revision": f"HEAD~{back}"}), f"+VALUE_{_MODULES - 1 - back}_199 ="


def _memoizing(server, name, calls, repository):
    rules = {tool: {"effect": "read", "ttl": "1h"} for owner, tool, _ in calls if owner == name}
    return server | {"tools": rules, "watch": [str(repository)]}


def _agent(command, expected):
    """Timed from the launch to the line of answers. How long the process then takes to end is left out."""

    async def sample():
        started = perf_counter()
        with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as agent:
            answers, seconds = agent.stdout.readline(), perf_counter() - started
            _, errors = agent.communicate()
        if agent.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.decode(errors='replace')}")
        for answer, part in zip(json.loads(answers), expected, strict=True):
            check(part if part in answer else answer, part)
        return {"time": seconds}

    return sample


def _then_stop(contender, config):
    async def sample():
        figures = await contender()
        process.stop(locate(config))
        return figures

    return sample
