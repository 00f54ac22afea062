"""Clocks and a memory gauge. A timing is the best of `times`, and comes with the action's result."""

import resource
import sys
import time


def _best(clock, action, times):
    spans = []
    for _ in range(times):
        began = clock()
        result = action()
        spans.append(clock() - began)
    return min(spans) * 1000, result


def wall_ms(action, times=1):
    return _best(time.perf_counter, action, times)


def cpu_ms(action, times=1):
    return _best(time.process_time, action, times)


def peak_mb():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak / 1e3
