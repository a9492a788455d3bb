"""Timing and reporting for the benchmarks."""

import json
import platform
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import jax
import numpy as np

from ujax.core import limits

__all__ = ["Timing", "geometric_mean", "measure", "report"]


@dataclass
class Timing:
    first: float  # Seconds for the first call, with compilation.
    warm: float  # The median of the later calls.
    result: Any


def measure(
    call: Callable[[], Any], *, repeats: int = 5, budget: float = 2.0, compiles: bool = True
) -> Timing:
    """Time a first call, then up to ``repeats`` warm ones, for about ``budget`` seconds.

    JAX's caches are cleared first. With ``compiles=False``, for a peer that has nothing to
    compile, a first call that uses up the budget stands as its warm time too.
    """
    if compiles:
        jax.clear_caches()
    time.sleep(0.2)  # The last contender's threads may still be spinning.
    times: list[float] = []
    while len(times) <= repeats:
        began = time.perf_counter()
        result = jax.block_until_ready(call())
        times.append(time.perf_counter() - began)
        if sum(times[compiles:]) > budget:
            break
    return Timing(times[0], median(times[1:] or times), result)


def report(name: str, rows: list[dict[str, Any]], peers: Iterable[str] = ()) -> None:
    """Print the rows as a Markdown table, and write them with the machine's details as JSON."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[_cell(row.get(column, "")) for column in columns] for row in rows]
    print(f"\n{name}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)

    record = {
        "device": jax.devices()[0].device_kind,
        "cores": limits.cores(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "versions": {package: metadata.version(package) for package in ("jax", *peers)},
        "rows": rows,
    }
    path = Path("results", "benchmarks", f"{name}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(record, indent=1, default=lambda value: np.asarray(value).tolist())
    path.write_text(text + "\n", encoding="utf-8")


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.3g}" if abs(value) < 1000 else f"{value:.0f}"
    return str(value)
