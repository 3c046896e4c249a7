"""The plugin row's settings."""

import pytest

import peerbus
from peerbus.agents.dsh import row_config


def test_every_key_of_the_old_plugin_is_understood(tmp_path):
    values = {
        "allow": [{"from": "a*", "to": "b"}, {"sameWorkspace": True, "cwd": "/p", "includeSubagents": True}],
        **{"maxMessageBytes": 1, "maxSendsPerWindow": 2, "maxPendingPerPair": 3, "rosterScope": "all"},
        **{"rateWindowMs": 500, "waitTimeoutMs": 1000, "maxWaitMs": 2000, "askBusyTimeoutMs": 3000, "resumedIdleMs": 0},
        **{"crossProcess": True, "crossProcessTimeoutMs": 4000},
        **{"crossProcessDeliverTimeoutMs": 1, "crossProcessRosterCacheMs": 1},
    }
    assert row_config.read(values, str(tmp_path)).settings == {
        "allow": [peerbus.Allow("a*", "b"), peerbus.SameWorkspace("/p", True)],
        **{"max_message_bytes": 1, "max_sends_per_window": 2, "max_pending_per_pair": 3, "roster_scope": "all"},
        **{"rate_window": 0.5, "wait_timeout": 1, "max_wait": 2, "ask_busy_timeout": 3, "resumed_idle": 0},
        **{"cross_process": True, "cross_process_timeout": 4},
    }


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"maxWait": 5}, "did you mean 'maxWaitMs'"),
        ({"maxWaitMs": -1}, "maxWaitMs must be milliseconds, 0 or more, not -1"),
        ({"crossProcess": "yes"}, "crossProcess must be true or false"),
        ({"allow": {"from": "a"}}, "allow must be a list"),
        ({"allow": [{"from": "a*b", "to": "c"}]}, "allow rule 1"),
        ({"profiles": ["web"]}, "profiles must map"),
        ({"home": 5}, "home must be text"),
    ],
)
def test_a_bad_setting_is_named_as_the_user_wrote_it(tmp_path, values, cause):
    with pytest.raises(peerbus.BusError, match=f"invalid-config: .*{cause}"):
        row_config.read(values, str(tmp_path))
