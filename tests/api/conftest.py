from tests.support import ann, begin, bob, clock, host, puppet, reopen, settings, worker

__all__ = ["ann", "begin", "bob", "clock", "host", "puppet", "reopen", "settings", "worker"]
