"""Against the protocol's reference server, over each transport."""

from contextlib import suppress

import pytest

from tests.everything import TRANSPORTS, everything, free_port
from tests.harness import Failure, until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_calls_images_and_progress_come_through(serve, transport):
    with everything(transport) as server:
        wl = serve(all=server)
        assert wl.value("all__echo", message="héllo\n") == "Echo: héllo\n"
        assert "image" in [block["type"] for block in wl.call("all__get-tiny-image")["content"]]
        wl.call("all__trigger-long-running-operation", {"duration": 0.2, "steps": 2}, progress=True)
        assert wl.events[0]["progress"] == 1


@pytest.mark.parametrize("transport", ["streamableHttp", "sse"])
def test_writes_go_through_after_a_restart_and_the_session_is_told(serve, transport):
    port = free_port()
    with everything(transport, port) as server:
        wl = serve(all=server | {"tools": {"echo": {"effect": "write"}}})
        assert "reset" not in wl.call("all__echo", {"message": "a"}, session="s")
    with everything(transport, port):
        sent = [wl.send("tools.call", tool="all__echo", args={"message": str(n)}) for n in range(10)]
        assert [wl.result(each)["value"] for each in sent] == [f"Echo: {n}" for n in range(10)]
        assert wl.call("all__echo", {"message": "b"}, session="s")["reset"] is True


def test_tool_that_needs_a_task_is_called_like_any_other(serve):
    with everything("streamableHttp") as remote, everything("stdio") as local:
        wl = serve(remote=remote, local=local)
        calls = [
            wl.send("tools.call", tool=f"{name}__simulate-research-query", args={"topic": "bees"})
            for name in ("remote", "local")
        ]
        wl.call("local__echo", {"message": "It has started."})
        late = {"tool": "local__simulate-research-query", "args": {"topic": "ants"}, "key": "late"}
        assert wl.refused("tools.call", **late, timeout=1).kind == "outcome_unknown"
        for call in calls:
            assert "Research Report: bees" in wl.result(call)["value"]

        def settled():
            with suppress(Failure):
                return wl.ask("tools.call", **late)

        assert "Research Report: ants" in until(settled, "the late result")["value"]
