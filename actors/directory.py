"""The sessions that one caller may see: its roster, and what a prefix or title means to it."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Literal

from peerbus.actors.census import Census
from peerbus.actors.domain import addresses, ids
from peerbus.actors.domain.errors import BusError, shown
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.records import RosterRow
from peerbus.actors.domain.rulebook import FILE_ONLY, Rulebook
from peerbus.actors.domain.rules import Scope
from peerbus.actors.host_state import HostState
from peerbus.actors.store import grants, sessions
from peerbus.actors.store.database import Row
from peerbus.actors.store.host_store import Store
from peerbus.actors.store.listing import END, Listing, correspondents, few_are_owned

MAX_CANDIDATES = 10  # named in an `ambiguous-target`
_COMPARED = 50  # ids of each neighbourhood that are compared with an unknown address


def ambiguous(address: str, candidates: list[str]) -> BusError:
    named = candidates[:MAX_CANDIDATES]
    more = " and more" if len(candidates) > len(named) else ""
    return BusError(
        "ambiguous-target",
        f"{shown(address)} matches {', '.join(named)}{more}; use a full id",
        sessions=named,
    )


class Directory:
    def __init__(self, db: Store, host: HostState, rules: Rulebook, caller: SessionRow) -> None:
        self._db = db
        self._host = host
        self._rules = rules
        self._caller = caller
        self._census = Census(db, host)
        # A host's keywords are its application's, and not for a client that happens to use it.
        self.settings = rules.limits(None if caller.app == host.app else FILE_ONLY)
        self._everything = self.settings.roster_scope == "all"
        self._has_grants = grants.any_from(db, caller.serial)
        self._listing = functools.partial(Listing, db, caller.serial if self._has_grants else None)
        self._granters = set() if caller.subagent else grants.workspace_apps(db, caller.cwd)
        self._homes: dict[tuple[str | None, ...], tuple[Scope, str | None, bool, bool]] = {}

    def resolve(self, address: str) -> str:
        """The one visible session whose id this abbreviates, or else with this title."""
        for rows in (self._abbreviated(address), self._listing().titled(address)):
            found = [row.id for row in itertools.islice(self._visible(rows), MAX_CANDIDATES + 1)]
            if len(found) > 1:
                raise ambiguous(address, found)
            if found:
                return found[0]
        problem = f"no session that you may see has {shown(address)} as its id or title"
        raise addresses.unknown(problem, self._near(address), "check the roster")

    def _starting_with(self, prefix: str) -> Iterator[Row]:
        return self._candidates(self._listing(prefix, prefix + END))

    def _abbreviated(self, address: str) -> Iterator[Row]:
        if ids.is_session_id(address) and addresses.could_abbreviate(address):
            yield from (row for row in self._starting_with(address) if addresses.abbreviates(address, row[0]))

    def _near(self, address: str) -> list[str]:
        """A home can have very many sessions, so only the first few that start like the address are compared."""
        prefixes = {address, address[:-2], ""} if ids.is_session_id(address) else {""}
        pages = (itertools.islice(self._visible(self._starting_with(prefix)), _COMPARED) for prefix in prefixes)
        return addresses.near(address, (row.id for page in pages for row in page if not row.you))

    def sender(self, address: str) -> str:
        """Whom a wait names. Those who have written to the caller count as visible, and a full id need not exist."""
        db = self._db
        if sessions.by_id(db, address) is not None:
            return address
        found = correspondents(db, self._caller.serial, address, MAX_CANDIDATES + 1)
        if len(found) > 1:
            raise ambiguous(address, found)
        try:
            return found[0] if found else self.resolve(address)
        except BusError as error:
            if error.code == "unknown-target" and ids.is_session_id(address):
                return address
            raise

    def roster(self, limit: int | None, after: str | None) -> list[RosterRow]:
        """The caller, then live sessions, then stored ones, each group by id."""
        db, me = self._db, self._caller.id
        if self._caller.archived:
            return []
        last = sessions.by_id(db, after) if after is not None and after != me else None
        in_stored = after not in (None, me) and not (last and self._census.is_alive(last.owner))
        start = "" if after in (None, me) else str(after)
        groups: list[Iterable[RosterRow]] = []
        if after is None:
            groups.append(self._visible(self._listing().among([me])))
        if not in_stored:
            groups.append(self._visible(self._candidates(self._listing(start, owned=True)), live=True))
        groups.append(self._visible(self._candidates(self._listing(start if in_stored else "")), live=False))
        return list(itertools.islice(itertools.chain(*groups), limit and min(limit, 2**62)))

    def _candidates(self, listing: Listing) -> Iterator[Row]:
        """All that any rule or grant could open to the caller, without reading the rest."""
        if listing.owned and few_are_owned(self._db):
            return listing.with_prefix("")
        scopes = [self._rules.scope(policy, self._caller) for policy in self._census.policies()]
        prefixes = {prefix for scope in scopes for prefix in scope.prefixes}
        if self._everything or "" in prefixes:
            return listing.with_prefix("")
        named = [[self._caller.id], *(scope.ordered for scope in scopes)]
        sources = [*map(listing.among, named), *map(listing.with_prefix, prefixes)]
        if self._has_grants:
            sources.append(listing.granting())
        if self._caller.cwd and (self._granters or any(scope.cwd for scope in scopes)):
            sources.append(listing.in_folder(self._caller.cwd))
        by_id = itemgetter(0)
        return (next(same) for _, same in itertools.groupby(heapq.merge(*sources, key=by_id), by_id))

    def _visible(self, rows: Iterable[Row], *, live: bool | None = None) -> Iterator[RosterRow]:
        """With `live` set, only that group, and without the caller."""
        me, homes = self._caller.id, self._homes
        for id, title, cwd, subagent, app, agent, owner, running, granted in rows:
            scope, workspace, is_live, remote = homes.get((app, agent, owner)) or self._home(app, agent, owner)
            you = id == me
            if live is not None and (you or is_live is not live):
                continue
            allowed = not you and (
                scope.covers(id, cwd, subagent)
                or granted == 1
                or (workspace is not None and cwd == workspace and not subagent)
            )
            if allowed or you or self._everything:
                status: Literal["idle", "running", "stored"] = (
                    "stored" if not is_live else "running" if running else "idle"
                )
                yield RosterRow(id, title, is_live, status, remote, cwd, subagent == 1, you, allowed)

    def _home(self, app: str | None, agent: str | None, owner: str | None) -> tuple[Scope, str | None, bool, bool]:
        """Such a session's rules and granted workspace, whether it is live, and whether that is elsewhere."""
        policy = self._census.policy(app, agent, owner, self._caller.app)
        live = self._census.is_alive(owner)
        workspace = self._caller.cwd if grants.opens(self._granters, app or self._caller.app) else None
        found = (self._rules.scope(policy, self._caller), workspace, live, live and owner != self._host.name)
        self._homes[app, agent, owner] = found
        return found
