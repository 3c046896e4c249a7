"""What a type checker makes of the public API."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from peerbus.actors.domain.settings import FIELDS, SettingKeywords

# mypy must refuse each line that ends in an error code, with that code, and no other line.
PROGRAM = """
from dataclasses import dataclass
from typing import assert_type

import peerbus


@dataclass
class Order:
    count: int


def fetch() -> Order:
    return Order(1)


async def fetch_async() -> Order:
    return Order(1)


@peerbus.agent(takes=Order)
async def clerk(turn: peerbus.Turn[Order]) -> None:
    assert_type(turn.data, Order)
    turn.data.cuont  # attr-defined
    assert_type(await turn.step("plain", fetch), Order)
    assert_type(await turn.step("async", fetch_async, returns=Order), Order)
    assert_type((await turn.session.ask("a", returns=Order)).data, Order | None)


async def counter(turn: peerbus.Turn[int]) -> None: ...


peerbus.agent(takes=Order)(counter)  # arg-type


async def main() -> None:
    peerbus.open_host("home", max_chian=3)  # call-arg
    peerbus.open_host("home", durability="disk")  # arg-type
    async with peerbus.open_host("home", agents={"a": clerk}, max_chain=3, allow=[peerbus.Allow("a", "b")]) as host:
        assert_type((await host.ask("a", returns=Order)).data, Order | None)
        await host.messages(outcome="faild")  # arg-type


peerbus.open_host_sync("home", wait_timout=1)  # call-arg
with peerbus.open_host_sync("home", wait_timeout=1) as blocking:
    assert_type(blocking.ask("a", returns=Order).data, Order | None)
    assert_type(blocking.stats().queued, int)
"""


def test_the_keywords_are_the_settings():
    assert list(SettingKeywords.__annotations__) == list(FIELDS)
    assert not SettingKeywords.__required_keys__
    for name, kind in SettingKeywords.__annotations__.items():
        if FIELDS[name].type is str:  # the keyword names the words that it takes
            assert " or ".join(map(repr, kind.__args__)) == FIELDS[name].metadata["accepts"].description
        elif name != "allow":
            assert kind == FIELDS[name].type


@pytest.mark.long
def test_a_type_checker_follows_settings_data_and_steps(tmp_path):
    pytest.importorskip("mypy")  # Wine cannot run it
    (tmp_path / "program.py").write_text(PROGRAM)
    cache = Path(__file__).parents[2] / ".mypy_cache"
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "program.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = re.findall(r"^program.py:(\d+): error: .*\[([\w-]+)\]$", report, re.MULTILINE)
    marks = [(str(number), line.partition("  # ")[2]) for number, line in enumerate(PROGRAM.splitlines(), 1)]
    assert found == [(number, code) for number, code in marks if code], report
