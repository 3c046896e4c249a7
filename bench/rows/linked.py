"""Work between homes, through a hub."""

from bench.model import Case, Loop, Row, Target, Unit
from bench.rows.cases import LOOPS, NATS, NONE, both_loops, jetstream, program
from bench.stats import P999_SAMPLES
from bench.steps import SENDERS


def linked(loop: Loop, step: str, unit: Unit, pairs: int) -> Case:
    across = program("scenarios.linked", loop, loop=loop, pairs=pairs)
    return Case(f"peerbus, {loop}", across, step, unit=unit, needs=NATS)


def through_hub(name: str, *, stores: bool) -> Case:
    bare = program("peers.nats_hub", "asyncio", stores=stores)
    return Case(name, bare, "ask", "process" if stores else NONE, needs=NATS)


ROWS = [
    Row(
        "linked-ask",
        "Ask and answer between two homes, through a hub with TLS",
        [
            *(linked(loop, "ask", "seconds", pairs=1) for loop in LOOPS),
            jetstream("JetStream", "jetstream", "ask", "seconds"),
            jetstream("JetStream, TLS", "jetstream", "ask", "seconds", tls=True),
            through_hub("JetStream, through a hub", stores=True),
            through_hub("NATS, through a hub", stores=False),
        ],
        both_loops("<=", 2, ["JetStream", "JetStream, TLS"]),
        weight=4,
        samples=P999_SAMPLES,
    ),
    Row(
        "linked-pairs",
        "Asks a second, from 64 pairs at once between two homes, through a hub with TLS",
        [
            *(linked(loop, "asks", "per second", pairs=SENDERS) for loop in LOOPS),
            jetstream("JetStream, one consumer", "pairs", "asks", shared=True),
            jetstream("JetStream, 64 consumers", "pairs", "asks", shared=False),
            jetstream("JetStream, one consumer, TLS", "pairs", "asks", shared=True, tls=True),
        ],
        both_loops(">=", 0.5, ["JetStream, one consumer", "JetStream, 64 consumers", "JetStream, one consumer, TLS"]),
        weight=4,
    ),
    Row(
        "linked-pool",
        "Jobs of 50 ms a second, with 8 workers in each home",
        [
            Case(name, program("scenarios.linked:pool", homes=homes), "jobs", unit="per second", needs=NATS)
            for name, homes in (("one home", 1), ("four homes", 4))
        ],
        [Target("four homes", ">=", 3.5, ["one home"])],
        weight=0,  # one reading in each round
    ),
]
