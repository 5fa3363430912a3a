"""Timing that the benchmarks share."""

import time
from collections.abc import Callable, Mapping
from statistics import median

import torch


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return clock() - started


def in_turns(
    rivals: Mapping[str, Callable[[], object]],
    rounds: int,
    warm_up: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Return each rival's median seconds. They take turns, so that a machine that slows down slows them all."""
    times = [{name: seconds(work, clock) for name, work in rivals.items()} for _ in range(warm_up + rounds)]
    return {name: median(turn[name] for turn in times[warm_up:]) for name in rivals}
