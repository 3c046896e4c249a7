"""The fault campaign: real hosts exchange mail while they are killed, suspended, crashed and restarted.

Their own threads read the home's files and fork, and now and then the home is moved away.
"""

import argparse
import dataclasses
import shutil
import sys
import tempfile
from collections import Counter

from tests.campaign import driver
from tests.campaign.plants import PLANTS
from tests.campaign.world import Options

SHOWN = 5  # violations of each kind


def show_progress(figures):
    if sys.stderr.isatty():
        print(f"\r{figures['kills']:,} kills, {figures['messages accepted']:,} messages ", end="", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    for option in dataclasses.fields(Options):
        help = f"{option.metadata['help']} (default: {option.default or 'none'})"
        parser.add_argument(f"--{option.name.replace('_', '-')}", type=option.type, default=option.default, help=help)
    options = Options(**vars(parser.parse_args()))
    if options.plant and options.plant not in PLANTS:
        parser.error(f"--plant must be one of: {', '.join(PLANTS)}")
    folder = tempfile.mkdtemp(prefix="campaign-")
    figures, violations = driver.run(folder, options, progress=show_progress)
    print(f"\n{options}")
    for name, figure in sorted(figures.items()):
        print(f"{figure:>12,}  {name}")
    print(f"{len(violations):>12,}  violations")
    for kind, count in Counter(violation.kind for violation in violations).items():
        print(f"\n{kind}: {count}")
        for detail in [violation.detail for violation in violations if violation.kind == kind][:SHOWN]:
            print(f"  {detail}")
    if violations:
        print(f"\nThe ledger, the home and the hosts' output are kept in {folder}")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
