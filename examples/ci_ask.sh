#!/bin/sh
# A CI step: start a bus, pipe a question to an agent, and fail if the agent fails.
#
#     git diff origin/main | examples/ci_ask.sh
set -eu

PEERBUS_HOME=$(mktemp -d)
export PEERBUS_HOME
trap 'peerbus stop >&2 && rm -rf "$PEERBUS_HOME"' EXIT
trap 'exit 1' HUP INT TERM

cat > "$PEERBUS_HOME/config.toml" <<'TOML'
[[allow]]
from = "cli"
to = "reviewer"

[agents.review]
python = "ci_reviewer:review"

[sessions.reviewer]
agent = "review"
TOML

# Agents' modules are found in the folder where serve starts.
(cd "$(dirname "$0")" && peerbus serve --detach >&2)

# Exits with 1 if the turn fails, and with 3 if it takes too long.
peerbus ask reviewer - --timeout 300
