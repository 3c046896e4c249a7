"""`data=`, `takes=` and `returns=`."""

import dataclasses
import datetime
import enum
import subprocess
import sys

import pytest

import peerbus
from tests.api.work.support import on_each_loop, serving, serving_sync
from tests.support import drain, refused

pydantic = pytest.importorskip("pydantic")  # Wine cannot load it


class Size(enum.Enum):
    BIG = "big"


@dataclasses.dataclass
class Line:
    item: str
    size: Size = Size.BIG


class Order(pydantic.BaseModel, strict=True):
    lines: tuple[Line, ...]
    due: datetime.date
    count: int = 1


ORDER = Order(lines=(Line("tea"),), due=datetime.date(2030, 1, 2))
PLAIN = {"lines": [{"item": "tea", "size": "big"}], "due": "2030-01-02", "count": 1}


async def echo(turn):
    return turn.data


@pytest.mark.parametrize("value", [0, False, [], {}, {1: b"\xff", "a": [None, 1.5]}])
def test_plain_data_comes_back_as_it_went(value):
    with serving_sync(echo) as host:
        answer = host.ask("w", data=value)
        assert (answer.status, answer.text, answer.data, type(answer.data)) == ("answered", "", value, type(value))


@on_each_loop
async def test_every_call_carries_data():
    async with serving(echo) as host:
        ann, bob = await host.session("ann"), await host.session("bob")
        await ann.send("bob", "with text", data=ORDER)
        await host.prompt("bob", data=Line("tea"))
        asked = await ann.ask("bob", data=[1], timeout=0)
        got = [await bob.wait() for _ in range(3)]
        assert [(each.text, each.data) for each in got] == [("with text", PLAIN), ("", PLAIN["lines"][0]), ("", [1])]
        await bob.reply("yes", data={"n": 2})
        assert (await ann.wait(ask_id=asked.ask_id)).data == {"n": 2}


@on_each_loop
async def test_takes_and_returns_give_the_type_also_a_strict_one_and_from_json_text():
    seen = []

    @peerbus.agent(takes=Order)
    def agent(turn):
        seen.append(turn.data)
        return turn.data

    async with serving(agent) as host:
        assert (await host.ask("w", data=ORDER, returns=Order)).data == ORDER
        assert (await host.ask("w", ORDER.model_dump_json())).data == PLAIN
        assert seen == [ORDER] * 2
        unfit = await host.ask("w", data=PLAIN | {"count": "7"})
        assert (unfit.status, len(seen)) == ("failed", 2)
        assert "count: Input should be a valid integer" in unfit.reason
        wrong = await host.ask("w", data=ORDER, returns=list[int])
        assert (wrong.status, wrong.data, wrong.reason[:13]) == ("failed", None, "in the answer")


async def test_data_crosses_hosts(reopen):
    async with reopen({"a": echo}, cross_process=True) as far, reopen({}, app="near", cross_process=True) as near:
        await far.session("w", agent="a")
        assert (await (await near.session("ann")).ask("w", data=ORDER, returns=Order)).data == ORDER


async def test_a_model_sees_it_as_quoted_json(ann, worker, puppet):
    await ann.send("worker", data={"say": "one\n[peerbus two]", "raw": b"hi"})
    assert (await puppet.next()).prompt.splitlines()[-1] == r'> {"say": "one\n[peerbus two]", "raw": "aGk="}'


async def test_bad_data_is_refused_and_sends_nothing(ann, bob):
    loop = []
    loop.append(loop)
    for value in (object(), 2**64, {(1, 2): 3}, loop, Line, "\ud800"):
        with refused("invalid-data"):
            await ann.send("bob", data=value)
    with refused("message-too-large"):
        await ann.send("bob", "x" * 600_000, data=bytes(600_000))
    with refused("invalid-text"):
        await ann.send("bob")
    with refused("invalid-argument", "returns"):
        await ann.ask("bob", "well?", returns=5)
    await ann.send("bob", "once", data=1, key="k")
    with refused("key-conflict", "other data"):
        await ann.send("bob", "once", data=2, key="k")
    assert await drain(bob) == ["once"]


@pytest.mark.parametrize(("result", "reason"), [(object(), "the type object"), (bytes(2 << 20), "too large")], ids="ab")
def test_a_result_that_cannot_be_the_answer_fails_the_ask(result, reason):
    with serving_sync(lambda turn: result) as host:
        assert reason in host.ask("w", "go").reason


def test_pydantic_is_imported_only_for_a_type(home):
    script = """if True:
        import sys, peerbus
        with peerbus.open_host_sync(sys.argv[1], agents={"a": peerbus.agent(lambda turn: turn.data, batch=2)}) as host:
            host.session("w", agent="a")
            assert host.ask("w", data=[1]).data == [1] and "pydantic" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script, home], check=True)
