"""peerbus with `durability = "power"`, beside the tools that also sync every commit."""

from collections.abc import Mapping

from bench.model import Case, Program, Row, Unit
from bench.rows.cases import LOOPS, NONE, both_loops, pairs, program
from bench.stats import P999_SAMPLES

NEEDS = {
    "Huey, SQLite": ["huey"],
    "Huey, Redis": ["huey", "redis", "redis-server"],
    "DBOS, SQLite": ["dbos"],
    "DBOS, Postgres": ["dbos", "postgres"],
    "Restate": ["restate-sdk", "restate-server"],
    "Temporal": ["temporalio", "temporal"],
}
PEERS = list(NEEDS)

# What answers one ask soonest is not what answers many fastest, so Huey and DBOS are set up for each load.
FOR_ONE_ASK = {
    "Huey, SQLite": program("peers.huey", "blocking", store="SQLite", poll=0.0001),
    "Huey, Redis": program("peers.huey", "blocking", store="Redis"),
    "DBOS, SQLite": program("peers.dbos", "blocking", store="SQLite", loop="blocking"),
    "DBOS, Postgres": program("peers.dbos", "blocking", store="Postgres", loop="blocking"),
    "Restate": program("peers.restate", "asyncio"),
    "Temporal": program("peers.temporal", "asyncio"),
}
FOR_MANY_ASKS = {
    **FOR_ONE_ASK,
    "Huey, SQLite": program("peers.huey", "blocking", store="SQLite", poll=0.01),
    "Huey, Redis": program("peers.huey", "blocking", store="Redis", workers=16),
    "DBOS, Postgres": program("peers.dbos", "asyncio", store="Postgres", loop="asyncio"),
}


def cases(peers: Mapping[str, Program], step: str, unit: Unit, *, linux_only: bool = False) -> list[Case]:
    ours = {f"peerbus, {loop}": pairs(loop, durability="power") for loop in LOOPS}
    return [
        Case(name, each, step, "power", unit, needs=NEEDS.get(name, ()), linux_only=linux_only)
        for name, each in {**ours, **peers}.items()
    ]


ROWS = [
    Row(
        "durable-ask",
        "Ask and answer between two processes, with every commit synced",
        cases(FOR_ONE_ASK, "one ask", "seconds"),
        both_loops("<=", 0.5, PEERS, goal=0.1),
        weight=3,
        samples=P999_SAMPLES,
        alone=True,
    ),
    Row(
        "durable-pairs",
        "Asks a second, from 64 pairs at once between two processes, with every commit synced",
        cases(FOR_MANY_ASKS, "pairs", "per second"),
        both_loops(">=", 2, PEERS, goal=10),
        weight=4,
        alone=True,
    ),
    Row(
        "durable-memory",
        "Memory of all processes, after 1,024 asks from 64 pairs",
        [
            *cases(FOR_MANY_ASKS, "memory", "bytes", linux_only=True),
            Case("our packages alone", program("peers.bare_packages"), "memory", NONE, "bytes", linux_only=True),
        ],
        both_loops("<=", 0.5, PEERS, goal=0.1),
        weight=0,  # one reading in each round
        alone=True,
    ),
]
