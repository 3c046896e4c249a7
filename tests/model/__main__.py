"""Plays new scripts against the reference, and shrinks the first that differs.

python -m tests.model [--scripts 5000] [--seed N]
"""

import argparse
import logging
import random

from hypothesis import given, seed, settings

from tests.model.steps import LENGTH, SCRIPTS, UNSHRUNK
from tests.model.trial import agree

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scripts", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    args = parser.parse_args()
    logging.disable()  # the scripts' agents fail on purpose
    print(f"seed {args.seed}", flush=True)
    options = settings(UNSHRUNK, max_examples=args.scripts, derandomize=False)
    seed(args.seed)(options(given(SCRIPTS)(agree)))()
    print(f"no difference in {args.scripts} scripts of {LENGTH} steps")
