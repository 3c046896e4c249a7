"""`session.receive`."""

import anyio
import pytest

from tests.api.work.support import on_each_loop, other_process, said, serving, serving_sync
from tests.support import drain, fate, refused, shout


@on_each_loop
async def test_the_message_goes_back_to_its_place_unless_the_block_ends_normally():
    async with serving(shout) as host:
        ann, bob = await host.session("ann"), await host.session("bob")
        first, _ = [await ann.send("bob", text) for text in ("one", "two")]
        with pytest.raises(KeyError, match="one"):
            async with bob.receive() as message:
                raise KeyError(message.text)
        with anyio.CancelScope() as scope:
            async with bob.receive():
                scope.cancel()
                await anyio.sleep_forever()
        await host.idle()
        assert await fate(ann, first) == "queued"
        async with bob.receive(sender="ann") as message:
            assert message.text == "one"
        assert (await fate(ann, first), await drain(bob)) == ("received", ["two"])


def test_blocking_code_does_the_same_and_an_answered_question_does_not_go_back():
    with serving_sync(shout) as host:
        bob = host.session("bob")
        asked = host.ask("bob", "well?", timeout=0)
        with pytest.raises(KeyError), bob.receive():
            raise KeyError
        with pytest.raises(KeyError), bob.receive():
            raise KeyError(bob.reply("yes"))
        with bob.receive(timeout=0) as nothing:
            assert (nothing, host.wait(ask_id=asked.ask_id).text) == (None, "yes")
        with refused("invalid-argument", "timeout"), bob.receive(timeout=-1):
            pass


@pytest.mark.parametrize("settings", [{"wait_timeout": 0}, {"max_wait": 5}])
async def test_without_a_timeout_it_outlasts_the_hosts_limits_on_waits(clock, host, bob):
    await host.prompt("bob", "at last", delay=100)
    async with bob.receive() as message:
        assert message.text == "at last"


async def test_kill_9_puts_back_the_message_of_the_open_block_only(home, reopen):
    body = """
        bob = host.session("bob")
        for text in ("kept", "held", "next"):
            host.prompt("bob", text)
        with bob.receive():
            pass
        with bob.receive() as message:
            say(message.text)
            stay()
    """
    with other_process(home, "agents = {}", body) as process:
        assert await said(process) == "held"
    async with reopen() as host:
        assert await drain(await host.session("bob")) == ["held", "next"]
