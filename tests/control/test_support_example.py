import json
import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from tests import stubs
from tests.harness import ROOT
from tests.stubs import completion

pytestmark = pytest.mark.slow


def test_large_refund_waits_for_the_approve_command_across_a_restart(tmp_path):
    folder = shutil.copytree(ROOT / "examples/support", tmp_path / "support")
    small = ("shop__refund", {"order": "A-1", "amount": 30})
    large = ("shop__refund", {"order": "A-2", "amount": 480})

    def warmline(*words):
        subprocess.run(
            [sys.executable, "-m", "warmline", *words], cwd=folder, check=True, capture_output=True
        )

    with closing(stubs.Scripted()) as model:
        model.replies = [
            completion(calls=[("shop__orders", {})]),
            completion(calls=[small, large]),
            completion("Both are refunded."),
        ]
        env = os.environ | {"MODEL": "m", "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": stubs.KEY}
        command = [sys.executable, "agent.py"]
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as agent:
            try:
                approve = agent.stdout.readline().split()[-2:]
                warmline("stop")
                assert (folder / "refunds.txt").read_text() == "A-1 30\n"
                warmline(*approve)
                assert agent.communicate(timeout=60)[0] == "Both are refunded.\n"
            finally:
                agent.kill()
                warmline("stop")
    assert (folder / "refunds.txt").read_text() == "A-1 30\nA-2 480\n"
    assert "close_account" not in json.dumps(model.asked)
