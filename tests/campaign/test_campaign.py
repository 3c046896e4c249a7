import pytest

from tests.campaign import driver
from tests.campaign.plants import PLANTS
from tests.campaign.world import Options

# With the messages after which a fault that shows only at the end has surely struck.
SEEN_AT_THE_END = {"lost": 150, "never settled": 150, "job lost": 1500, "parcel lost": 1500}


def test_a_short_campaign_breaks_no_promise(tmp_path):
    figures, violations = driver.run(tmp_path, Options(kills=20, messages=3000, restart_every=3, moves=1))
    assert violations == []
    assert all(figures[name] for name in ("suspensions", "actors crashed", "asked: answered", "refused: denied"))
    assert all(figures[name] for name in ("reads in mid-write", "forks", "refused: store-failed"))
    assert all(figures[name] for name in ("jobs done", "jobs retried", "steps replayed", "broadcasts"))
    assert all(figures[f"parcels {how}"] for how in ("delayed", "withdrawn", "put back", "kept"))


@pytest.mark.parametrize("name", PLANTS)
def test_the_ledger_finds_a_planted_fault(tmp_path, name):
    kind = PLANTS[name].violation
    messages = SEEN_AT_THE_END.get(kind, 50_000)
    moves = 200 if kind == "accepted without a home" else 0  # many, so that the first comes early
    options = Options(hosts=2, kills=0, moves=moves, messages=messages, restart_every=0, patience=1, plant=name)
    assert kind in {violation.kind for violation in driver.run(tmp_path, options, stop_at=[kind]).violations}
