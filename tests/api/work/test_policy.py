"""`peerbus.agent`, around each kind of agent."""

import contextlib
import math

import pytest

import peerbus
from tests.api.work.support import needs_pydantic, on_each_loop, serving, serving_sync
from tests.support import refused, shout


def flaky(turn):
    if turn.attempt < 3:
        raise peerbus.Retry(after=0)
    return f"attempt {turn.attempt}"


async def flaky_async(turn):
    return flaky(turn)


class Callable:
    async def __call__(self, turn):
        return flaky(turn)


@contextlib.contextmanager
def factory(session):
    yield flaky


@contextlib.asynccontextmanager
async def async_factory(session):
    yield flaky_async


KINDS = [flaky, flaky_async, Callable(), peerbus.per_session(factory), peerbus.per_session(async_factory)]


@pytest.mark.parametrize("kind", KINDS)
@on_each_loop
async def test_a_policy_wraps_any_kind_of_agent(kind):
    async with serving(peerbus.agent(kind, retries=2, timeout=60, concurrency=1, batch=2)) as host:
        assert (await host.ask("w", "go")).text == "attempt 3"
    async with serving(peerbus.agent(retries=1)(kind)) as host:
        with pytest.raises(peerbus.Retry):
            await host.ask("w", "go")


def test_a_second_policy_changes_only_what_it_names():
    with serving_sync(peerbus.agent(peerbus.agent(flaky, retries=1), batch=5)) as host, pytest.raises(peerbus.Retry):
        host.ask("w", "go")


@needs_pydantic
@on_each_loop
async def test_a_method_can_be_decorated():
    class Desk:
        name = "desk"

        @peerbus.agent(takes=int)
        async def run(self, turn):
            return f"{self.name} {turn.data + 1}"

    async with serving(Desk().run) as host:
        assert (await host.ask("w", data="41")).text == "desk 42"


@pytest.mark.parametrize("timeout", [None, math.inf, 10**400])
def test_without_a_limit_an_agent_runs_as_it_is(timeout):
    with serving_sync(peerbus.agent(shout, timeout=timeout)) as host:
        assert host.ask("w", "hi").text == "HI"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("timeout", value) for value in (0, -1, math.nan, "1", True)),
        *(("retries", value) for value in (-1, 1.5, "1", True)),
        *(("concurrency", value) for value in (0, 1.5, True)),
        *(("batch", value) for value in (0, 1001, "2")),
        ("takes", 5),
    ],
)
def test_a_bad_value_is_refused_by_name(key, value):
    with refused("invalid-argument", key):
        peerbus.agent(shout, **{key: value})


def test_what_is_no_agent_is_refused():
    with refused("invalid-argument", "function of a turn"):
        peerbus.agent(30)
