"""The tables, and the states that a message passes through."""

from typing import Final

VERSION: Final = 1
APPLICATION: Final = int.from_bytes(b"pbus")  # in the file's header, so that no other database is taken for ours

# Open states. Queries rely on their order.
QUEUED: Final = 0
RUNNING: Final = 1  # claimed when the turn began
STEERED: Final = 2  # handed to the running turn; put back if that is cut off
BORROWED: Final = 3  # taken by the running turn's wait; put back likewise
PASSED: Final = 4  # a question that a restarting turn left to its continuation
OWED: Final = 5  # a question that a mailbox took and has not answered
HANDED: Final = 6  # given to an external session's client, which has yet to say that a turn took it
# Settled states.
COMPLETED: Final = 7
FAILED: Final = 8
CANCELLED: Final = 9
RECEIVED: Final = 10
DISCARDED: Final = 11

# SQLite uses a partial index only for a query that repeats its condition.
OPEN: Final = f"state < {COMPLETED}"
INBOX: Final = "messages m INDEXED BY open_mail"

TABLES: Final = f"""
CREATE TABLE hosts (
    slot INTEGER PRIMARY KEY, name TEXT NOT NULL, app TEXT, pid INTEGER NOT NULL,
    agents TEXT NOT NULL, policy TEXT NOT NULL, linked INTEGER NOT NULL, started_at REAL NOT NULL
);
CREATE TABLE apps (name TEXT PRIMARY KEY, policy TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE sessions (
    key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, app TEXT, agent TEXT,
    title TEXT, folded_title TEXT, cwd TEXT,
    subagent INTEGER NOT NULL DEFAULT 0, archived INTEGER NOT NULL DEFAULT 0,
    version INTEGER NOT NULL DEFAULT 0, owner TEXT, pinned INTEGER NOT NULL DEFAULT 0,
    turn INTEGER NOT NULL DEFAULT 0, attempt INTEGER NOT NULL DEFAULT 0,
    spared INTEGER NOT NULL DEFAULT 0, -- attempts that a clean close cut off: they are not crashes
    arrivals INTEGER NOT NULL DEFAULT 0,
    held INTEGER NOT NULL DEFAULT 0, -- it has a row in holds
    external INTEGER NOT NULL DEFAULT 0, -- its turns run in a client, which reports them:
    busy INTEGER NOT NULL DEFAULT 0, -- whether one is running,
    chain INTEGER NOT NULL DEFAULT 0 -- and the longest chain among what that turn's waits took
);
CREATE INDEX owned ON sessions (id, owner) WHERE owner IS NOT NULL;
CREATE INDEX by_title ON sessions (folded_title, id) WHERE folded_title IS NOT NULL;
CREATE INDEX by_cwd ON sessions (cwd, id) WHERE cwd IS NOT NULL;
CREATE TABLE session_data (key INTEGER PRIMARY KEY, settings BLOB, state BLOB, binding BLOB);

-- Sessions that asked their host to restart. They start no turn until they are told how that went.
CREATE TABLE holds (
    session INTEGER PRIMARY KEY, host TEXT NOT NULL, turn INTEGER, continues INTEGER NOT NULL, restart TEXT NOT NULL
);

-- Sessions whose host, or next host, has something to look at.
CREATE TABLE due (id TEXT PRIMARY KEY, app TEXT, agent TEXT NOT NULL) WITHOUT ROWID;
CREATE INDEX due_by_agent ON due (app, agent);

-- Sessions that were deleted while a host owned them, until that host has seen it.
CREATE TABLE deleted (host TEXT, id TEXT, PRIMARY KEY (host, id)) WITHOUT ROWID;

CREATE TABLE grants (
    target INTEGER, sender INTEGER, target_id TEXT NOT NULL, PRIMARY KEY (target, sender)
) WITHOUT ROWID;
CREATE INDEX granted_to ON grants (sender, target_id);
-- For one application's sessions as receivers; the operator's, with app '', are for all.
CREATE TABLE workspace_grants (cwd TEXT, app TEXT, PRIMARY KEY (cwd, app)) WITHOUT ROWID;

CREATE TABLE messages (
    id INTEGER PRIMARY KEY, target INTEGER NOT NULL, sender INTEGER NOT NULL,
    state INTEGER NOT NULL, lane INTEGER NOT NULL,
    seq INTEGER, -- its place in the target's inbox
    number INTEGER, -- its place in the pair's rate window; NULL if exempt
    turn INTEGER, chain INTEGER NOT NULL,
    unchecked INTEGER, -- committed by a host that is not the owner, which must check it again
    kind TEXT NOT NULL, source TEXT NOT NULL, target_id TEXT, sender_id TEXT,
    sent_at REAL NOT NULL, settled_at REAL, reason TEXT,
    ask_status TEXT, answered_in INTEGER, -- of an answer
    key TEXT, via TEXT, pending INTEGER, replaced INTEGER, note TEXT, -- what a repeat of the send returns
    body TEXT NOT NULL
);
CREATE INDEX by_pair ON messages (target, sender, number);
CREATE UNIQUE INDEX by_key ON messages (target, sender, key) WHERE key IS NOT NULL;
CREATE INDEX open_mail ON messages (target, state, lane, seq) WHERE {OPEN};
CREATE INDEX queued_from ON messages (target, sender_id, seq) WHERE state = {QUEUED};
CREATE INDEX unchecked_mail ON messages (target, sender) WHERE state = {QUEUED} AND unchecked;

-- Queued mail per pair, so that a send never counts a deep inbox.
CREATE TABLE backlog (
    target INTEGER, sender INTEGER, pending INTEGER NOT NULL, PRIMARY KEY (target, sender)
) WITHOUT ROWID;

-- Answers that were committed as taken by an ask in another host, which has yet to confirm that.
CREATE TABLE handed (ask INTEGER PRIMARY KEY, session INTEGER NOT NULL, host TEXT NOT NULL);

-- A wait holds matching mail back from turns. One with a target is an edge of the wait-for graph.
CREATE TABLE waits (
    session INTEGER, id INTEGER, host TEXT NOT NULL, until REAL NOT NULL,
    sender_id TEXT, ask INTEGER, target INTEGER, everything INTEGER,
    PRIMARY KEY (session, id)
) WITHOUT ROWID;
"""
