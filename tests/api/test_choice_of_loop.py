"""Which loop `open_host_sync` gives agents, going by how their module is written."""

import pytest

import peerbus

AGENT = """
async def agent(turn):
    {}
    return "slept"
"""


@pytest.mark.parametrize(
    ("imports", "body"),
    [
        ("import trio", "await trio.sleep(0)"),
        ("import trio as t", "await t.sleep(0)"),
        ("from trio import sleep", "await sleep(0)"),
        ("from trio.lowlevel import checkpoint", "await checkpoint()"),
        ("", "import trio; await trio.sleep(0)"),
        ("from trio import sleep\nasync def nap(): await sleep(0)", "await nap()"),
        ("import trio\nfrom asyncio import sleep", "await sleep(0.001)"),
        ("import asyncio, trio\nasync def nap(): await asyncio.sleep(0.001)", "await nap()"),
        ("async def nap(): await __import__('asyncio').sleep(0.001)", "await nap()"),
    ],
)
@pytest.mark.parametrize("form", ["agent", "Holder()", "Holder().__call__"])
def test_an_async_agent_gets_the_loop_that_it_was_written_for(home, imports, body, form):
    module = {}
    exec(imports + AGENT.format(body), module)
    exec("class Holder:" + AGENT.format(body).replace("\n", "\n ").replace("agent(", "__call__(self, "), module)
    with peerbus.open_host_sync(home, agents={"agent": eval(form, module)}) as host:
        host.session("w", agent="agent")
        assert host.ask("w", "sleep").text == "slept"
