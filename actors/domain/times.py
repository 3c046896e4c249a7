"""When a message is due, and when a schedule's next slot is. All times are on the wall clock."""

from datetime import datetime, timedelta

from peerbus.actors.domain import checks
from peerbus.actors.domain.errors import shown

Span = float | timedelta  # a number is in seconds

LONGEST_SPAN = 10 * 366 * 86400.0


def seconds(span: object, name: str, most: float = LONGEST_SPAN) -> float:
    value = span.total_seconds() if isinstance(span, timedelta) else span
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
        raise checks.invalid(f"{name} must be 0 to {most:.0f} seconds or such a timedelta, not {shown(span)}")
    return value


def due(now: float, delay: object, at: object) -> float | None:
    """None for at once. A moment that has passed is due now."""
    if at is None:
        return None if delay is None else now + seconds(delay, "delay")
    if delay is not None:
        raise checks.invalid("give either delay or at, not both")
    return max(now, _moment(now, at, "at"))


def expiry(due_at: float, expires: object) -> float:
    """A span counts from when the message is due."""
    is_moment = isinstance(expires, datetime)
    expires_at = _moment(due_at, expires, "expires") if is_moment else due_at + seconds(expires, "expires")
    if expires_at <= due_at:
        raise checks.invalid("the message would expire before it could be read; give a later expires")
    return expires_at


def _moment(now: float, at: object, name: str) -> float:
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise checks.invalid(f"{name} must be a datetime with a time zone, not {shown(at)}")
    if at.timestamp() > now + LONGEST_SPAN:
        raise checks.invalid(f"{name} is more than ten years away: {at.isoformat()}")
    return at.timestamp()


def next_slot(cron: str, tz: str, after: float) -> float:
    """Across a change of daylight saving it does what Debian's cron does: a fixed time of day comes once."""
    import zoneinfo

    from cronsim import CronSim, CronSimError

    try:
        zone = zoneinfo.ZoneInfo(tz)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise checks.invalid(f"there is no time zone {shown(tz)}; give a name such as 'Europe/Paris'") from None
    try:
        # In the hour that comes twice, a slot of its first round is yet to come by the clock's face.
        slots = (slot.timestamp() for slot in CronSim(cron, datetime.fromtimestamp(after, zone)))
        return next(slot for slot in slots if slot > after)
    except CronSimError as error:
        raise checks.invalid(f"{shown(cron)} is not a cron expression such as '0 9 * * MON': {error}") from None
    except StopIteration:
        raise checks.invalid(f"the cron expression {shown(cron)} names no time that will come") from None
