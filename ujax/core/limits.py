"""The memory and the cores that this process may use."""

import functools
import math
import os
from pathlib import Path

import numpy as np
from jax.typing import DTypeLike

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_TOO_LITTLE_TO_ASK = 2**24  # Bytes. Asking the system costs a small fit more than they do.


def check(what: str, numbers: int, dtype: DTypeLike, *, copies: int = 1) -> None:
    """Refuse ``what`` if ``copies`` of so many ``numbers`` need more memory than there is.

    The variable ``UJAX_MEMORY_GB`` sets another limit.
    """
    size = int(numbers) * np.dtype(dtype).itemsize * copies
    if (size > _TOO_LITTLE_TO_ASK or "UJAX_MEMORY_GB" in os.environ) and size > (limit := memory()):
        raise ValueError(
            f"{what} needs about {_in_gb(size)}, above the limit of {_in_gb(limit)}. "
            "Ask for less, or raise the limit with the environment variable UJAX_MEMORY_GB."
        )


def cores() -> int:
    """How many cores to use: all that the process may, or fewer if a variable says so."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Slurm share a machine with this.
    asked = _variable("UJAX_CORES") or (threads.isdecimal() and int(threads)) or math.inf
    return max(int(min(usable or 1, _core_quota(), asked)), 1)


def _variable(name: str) -> float:
    given = os.environ.get(name)
    try:
        if given and not float(given) > 0:
            raise ValueError
        return float(given or 0)
    except ValueError:
        raise ValueError(f"{name} must be a number above 0, not {given!r}.") from None


def memory() -> float:
    """The least of the machine's memory, the container's, and what `ulimit` leaves, in bytes."""
    if given := _variable("UJAX_MEMORY_GB"):
        return 1e9 * given
    import psutil

    process, limits = psutil.Process(), [psutil.virtual_memory().total]
    limits += [
        int(words[0]) for words in _settings("memory", "memory.max", "memory.limit_in_bytes")
    ]
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (allowed := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(max(allowed - taken, 0))
    return min(limits)


@functools.cache
def _core_quota() -> float:
    quotas = _settings("cpu", "cpu.max", "cpu.cfs_quota_us")
    period = [*_settings("cpu", "cpu.cfs_period_us"), ["100000"]][0]
    shares = [int(words[0]) / int([*words, *period][1]) for words in quotas]
    return math.ceil(min(shares)) if shares else math.inf


def _settings(controller: str, *names: str) -> list[list[str]]:
    """The words of each limit that Linux's control groups set on this process."""
    folders = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            folders += [_GROUPS / controllers / part for part in (own, *own.parents)]
    files = [folder / name for folder in folders for name in names]
    texts = [file.read_text().split() for file in files if os.access(file, os.R_OK)]
    return [words for words in texts if words[0].isdecimal()]


def _in_gb(size: float) -> str:
    return f"{size / 1e9:,.0f} GB" if size >= 1e11 else f"{size / 1e9:.3g} GB"
