"""Counts and summaries of the events in ranges of a table, in one compiled walk."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cohora.jit import compile_function

STATISTICS = ("count", "last", "mean", "min", "max", "first", "sum", "change", "sd", "cv", "slope")
"""The last four need two values. A change is from the first to the last; a slope is per day."""

_NEEDS_TWO = STATISTICS.index("change")


class Readings(NamedTuple):
    """For each event: its series (-1 to skip it), its value, and its time in days."""

    series: NDArray[np.int32]
    values: NDArray[np.float32]
    days: NDArray[np.float64]


def summarise(
    start: NDArray[np.int64],
    stop: NDArray[np.int64],
    readings: Readings,
    width: int,
    statistics: tuple[str, ...],
) -> sparse.csr_array:
    """Row `i` summarises ``start[i]:stop[i]``, with statistic `k` of series `s` in column
    ``s * len(statistics) + k``."""
    wanted = np.array([STATISTICS.index(name) for name in statistics])
    # One layout for each argument, or Numba compiles the walk again for every other.
    start, stop = np.array(start, np.int64), np.array(stop, np.int64)
    data, indices, pointers = _walk(start, stop, *readings, width, wanted)
    if pointers[-1] < 2**31:
        pointers = pointers.astype(np.int32)
    return sparse.csr_array((data, indices, pointers), shape=(len(start), width * len(statistics)))


@compile_function(nogil=True)
def _walk(
    start: NDArray[np.int64],
    stop: NDArray[np.int64],
    series: NDArray[np.int32],
    values: NDArray[np.float32],
    days: NDArray[np.float64],
    width: int,
    wanted: NDArray[np.int64],
) -> tuple[NDArray[np.float32], NDArray[np.int32], NDArray[np.int64]]:
    room = 0
    for row in range(len(start)):
        room += min(stop[row] - start[row], width) * len(wanted)
    # Only the pages that are written to take up memory.
    data, indices = np.empty(room, np.float32), np.empty(room, np.int32)
    pointers = np.empty(len(start) + 1, np.int64)
    pointers[0] = filled = 0
    counts, seen = np.zeros(width, np.int64), np.empty(width, np.int32)
    # Values and times are summed as steps from a series' first, which keeps the sums small.
    state = np.empty((width, 10))  # last, min, max, first, first day, sums of x, xx, t, tt, xt
    for row in range(len(start)):
        found = 0
        for event in range(start[row], stop[row]):
            s, value = series[event], values[event]
            if s < 0:
                continue
            if counts[s] == 0:
                seen[found] = s
                found += 1
                for k in range(10):
                    state[s, k] = value if k < 4 else days[event] if k == 4 else 0.0
            counts[s] += 1
            x, t = value - state[s, 3], days[event] - state[s, 4]
            state[s, 0] = value
            state[s, 1] = min(state[s, 1], value)
            state[s, 2] = max(state[s, 2], value)
            state[s, 5] += x
            state[s, 6] += x * x
            state[s, 7] += t
            state[s, 8] += t * t
            state[s, 9] += x * t
        for at in range(found):
            s = seen[at]
            n, last, first = float(counts[s]), state[s, 0], state[s, 3]
            x, t = state[s, 5] / n, state[s, 7] / n
            mean, sd = first + x, np.sqrt(max(state[s, 6] / n - x * x, 0.0))
            spread = state[s, 8] / n - t * t
            slope = (state[s, 9] / n - x * t) / spread if spread > 0 else 0.0
            cv = sd / abs(mean) if abs(mean) > 1e-12 else 0.0
            low, high = state[s, 1], state[s, 2]
            results = (n, last, mean, low, high, first, n * mean, last - first, sd, cv, slope)
            for k in range(len(wanted)):
                if n > 1 or wanted[k] < _NEEDS_TWO:
                    data[filled] = min(max(results[wanted[k]], -3e38), 3e38)
                    indices[filled] = s * len(wanted) + k
                    filled += 1
            counts[s] = 0
        pointers[row + 1] = filled
    return data[:filled], indices[:filled], pointers
