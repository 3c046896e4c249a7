"""The fuzzers' seeds, through the same targets and without atheris. A seed's name says if it is sound."""

from pathlib import Path

import pytest

from tests.fuzz.targets import REFUSED, TARGETS

CORPUS = Path(__file__).parent / "corpus"
SEEDS = [f"{target}/{seed.name}" for target in TARGETS for seed in sorted((CORPUS / target).iterdir())]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_good_seed_is_parsed_and_a_bad_one_refused(seed):
    target, name = seed.split("/")
    result = TARGETS[target]((CORPUS / seed).read_bytes())
    assert result and (result is REFUSED) == name.startswith("bad-")
