"""The health URL. It may hold a token, so no message repeats it."""

import base64
import re
from urllib.parse import unquote, urlsplit, urlunsplit

from peerbus.supervision.restart.errors import RestartRefused


def validate(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url):
        raise RestartRefused("precheck-failed", "restart_health_url is not an http or https URL; correct it")


def status(url: str, timeout: float) -> int | None:
    """The status of one GET, or None without an answer. No proxy is used and no redirect followed."""
    import http.client  # It loads ssl and email, which a restart without a URL need not wait for.

    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    headers = {}
    if parts.username is not None:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    connection = kind(parts.hostname or "", parts.port or kind.default_port, timeout=timeout)
    try:
        connection.request("GET", urlunsplit(("", "", parts.path or "/", parts.query, "")), headers=headers)
        with connection.getresponse() as response:
            return response.status
    except (OSError, ValueError, http.client.HTTPException):
        return None
    finally:
        connection.close()
