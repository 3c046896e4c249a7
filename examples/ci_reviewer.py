"""The agent of `ci_ask.sh`. It reads a diff; one of your own would hand `turn.prompt` to a model."""

import peerbus


def review(turn: peerbus.Turn) -> str:
    added = [line[1:] for line in turn.text.splitlines() if line.startswith("+") and not line.startswith("+++")]
    if any(line.startswith(("<<<<<<< ", ">>>>>>> ")) for line in added):
        raise ValueError("the diff adds a conflict marker")
    return f"Reviewed {len(added)} added lines: no objections.\n"
