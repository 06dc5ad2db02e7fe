"""Run the official MCP conformance suite against the gateway and against the upstream client.

`make conformance` installs the suite and runs this. It fails unless every required scenario passes with no
warning. The scenarios that the suite does not score are only counted.
"""

import json
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from ruamel.yaml import YAML

HERE = Path(__file__).resolve().parent
SUITE = HERE.parent / ".tools/conformance/suite/node_modules/@modelcontextprotocol/conformance"
LOOPBACK = HERE.parent / "tests/servers/loopback.cjs"
REVISIONS = ("2025-11-25", "2026-07-28")


def read_yaml(path):
    return YAML(typ="safe").load(path)


@contextmanager
def gateway(folder):
    """A daemon with the fixtures behind it. Yields the URL under which each has its own names."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    servers = {
        name: {"command": sys.executable, "args": [str(HERE / f"{name}.py")]}
        for name in ("fixtures", "stateless")
    }
    config = folder / "warmline.yaml"
    config.write_text(json.dumps({"http": {"listen": address, "auth": "none"}, "servers": servers}))

    def warmline(command):
        line = [sys.executable, "-m", "warmline", command, "-c", config]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)

    warmline("start")
    try:
        warmline("tools")  # Waits for the fixtures.
        yield f"http://{address}/mcp"
    finally:
        warmline("stop")


def scenarios_of(side, revision):
    """The scenarios that the revision requires of that side, then those that the suite runs unscored."""
    listed = read_yaml(SUITE / "requirements" / f"{revision}.yaml")
    return listed[side], [each["scenario"] for each in listed["not_scored"] if each["leg"] == side]


def run_suite(side, revision, target, folder):
    """The checks of each scenario."""
    output = folder / f"{side}-{revision}"
    command = ["node", "--require", LOOPBACK, SUITE / "dist/index.js", side, *target]
    command += ["--requirements", revision, "--output-dir", output]
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=folder)
    checks = {}
    for path in output.rglob("checks.json"):
        stamped = path.parent.relative_to(output).as_posix().removeprefix(f"{side}-")
        name = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", stamped)
        checks[name] = json.loads(path.read_text())
    if not checks:
        sys.exit(f"The suite ran no {side} scenario of {revision}:\n{done.stdout}{done.stderr}")
    return checks


def judge(checks):
    """The verdict on one scenario, and the reasons for a failure."""
    faults = [
        f"{check['id']}: {check.get('errorMessage') or check.get('description')}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    if faults or not checks:
        return "failed", faults or ["The suite checked nothing."]
    if any(check["status"] == "SUCCESS" for check in checks):
        return "passed", []
    return "skipped", ["It did not apply."]


def report(side, results):
    """Print the counts of one side. Returns whether every required scenario passed."""
    all_passed = True
    for revision, checks in results.items():
        for kind, scenarios in zip(("required", "unscored"), scenarios_of(side, revision), strict=True):
            counts = Counter()
            for scenario in scenarios:
                verdict, reasons = judge(checks.get(scenario, []))
                counts[verdict] += 1
                if kind == "required" and verdict != "passed":
                    all_passed = False
                    print(f"FAILED {scenario}:", *reasons, sep="\n  ")
            print(
                f"{side} {revision} {kind}: {counts['passed']} of {len(scenarios)} passed,"
                f" {counts['skipped']} did not apply, {counts['failed']} failed"
            )
    return all_passed


def try_gateway(folder):
    with gateway(folder) as url:
        results = {
            revision: run_suite("server", revision, ["--url", f"{url}/fixtures"], folder)
            for revision in REVISIONS
        }
        (folder / "stateless").mkdir()
        asking = run_suite("server", REVISIONS[-1], ["--url", f"{url}/stateless"], folder / "stateless")
    for scenario, checks in asking.items():
        if scenario.startswith("input-required-result-"):
            results[REVISIONS[-1]][scenario] = checks
    return results


def try_client(folder):
    command = shlex.join([sys.executable, str(HERE / "client.py"), str(folder / "turn")])
    target = ["--command", command, "--timeout", "900000"]  # It includes the wait for a turn.
    return {revision: run_suite("client", revision, target, folder) for revision in REVISIONS}


def main(sides):
    trials = {"server": try_gateway, "client": try_client}
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [report(side, trials[side](Path(folder))) for side in sides or trials]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
