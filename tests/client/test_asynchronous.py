import asyncio

import pytest

import warmline
from tests.client.standin import SILENCE
from tests.harness import until


async def test_tasks_share_a_client_and_cancelling_one_reaches_its_tool(place, tmp_path):
    async with warmline.aconnect(config=place.config) as wl:
        held = asyncio.create_task(wl.call("t__held_read", {"folder": str(tmp_path)}))
        await asyncio.to_thread(until, (tmp_path / "arrived").exists, "the call")
        others = asyncio.gather(*(wl.call("t__echo", {"value": n}) for n in range(2000)))
        held.cancel()
        assert [result.value for result in await others] == [*range(2000)]
        await asyncio.to_thread(until, (tmp_path / "cancelled").exists, "the tool to be cancelled")
        assert held.cancelled()


async def test_callers_share_one_reconnect_which_outlives_the_first_of_them(standin):
    standin.answers["tools.call"] = [{"value": 1}]
    async with await warmline.aconnect(socket=standin.path) as wl:
        standin.hang_up()
        first, *rest = (asyncio.create_task(wl.call("t")) for _ in range(10))
        await asyncio.sleep(0)
        first.cancel()
        assert [result.value for result in await asyncio.gather(*rest)] == [1] * 9
    assert len(standin.sent("hello")) == 2


async def test_closing_ends_calls_and_watches_in_flight(standin):
    standin.answers |= {"tools.call": [SILENCE], "runs.watch": [{"run": "r", "status": "running"}]}
    async with warmline.aconnect(socket=standin.path) as wl:
        work = asyncio.gather(wl.call("t"), anext(wl.runs.watch("r")), return_exceptions=True)
        await asyncio.to_thread(until, lambda: standin.sent("runs.watch") and standin.sent("tools.call"))
    assert [type(error) for error in await work] == [warmline.OutcomeUnknown, warmline.Unavailable]


async def test_use_from_another_loop_is_refused_instead_of_hanging(standin):
    async with warmline.aconnect(socket=standin.path) as wl:
        with pytest.raises(warmline.InvalidRequest, match="another event loop"):
            await asyncio.to_thread(asyncio.run, wl.status())
