"""A backup has what its store needs from the files beside it."""

import peerbus
from peerbus.actors import backup
from tests.support import drain


async def test_the_copy_ends_a_restart_and_delivers_each_answer_once(home, killed, tmp_path):
    async def agent(turn):
        return turn.messages[0].kind

    copy = tmp_path / "copy"
    backup.write(str(home), str(copy))
    async with peerbus.open_host(copy, app="fixture", agents={"agent": agent}) as host:
        assert (await (await host.session("planner")).wait(ask_id=killed["passed"])).text == "notice"
    async with peerbus.open_host(copy, app="other") as host:
        assert await drain(await host.session("lucky")) == []
        assert await drain(await host.session("unlucky")) == ["unseen"]
