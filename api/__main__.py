"""`python -m peerbus` is the `peerbus` command."""

import sys

from peerbus.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
