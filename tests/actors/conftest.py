from tests.support import ann, begin, bob, clock, host, meter, puppet, reopen, settings, step_wall_clock, worker

__all__ = ["ann", "begin", "bob", "clock", "host", "meter", "puppet", "reopen", "settings", "step_wall_clock", "worker"]
