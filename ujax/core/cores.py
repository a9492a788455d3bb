"""Share work among the cores.

XLA runs a loop over tiles on one core, but programs that several threads call run side by side.
Results are always handed over in order, so the number of cores changes none.
"""

import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

import jax

from ujax.core import jaxprs, limits
from ujax.core.interrupts import prompt_exit

Item = TypeVar("Item")
Result = TypeVar("Result")

# JAX's options that a `with` block sets for its own thread alone.
_OPTIONS = (
    "enable_x64",
    "default_device",
    "default_matmul_precision",
    "default_prng_impl",
    "disable_jit",
    "debug_nans",
    "numpy_rank_promotion",
)

_calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_helpers: list[threading.Thread] = []
_cancelled = threading.local()


def program(
    function: Callable[..., Result], small: bool = False, **options: Any
) -> Callable[..., Result]:
    """`jax.jit` for a core's share, which XLA should not split again. It cannot be traced.

    A ``small`` one is compiled in haste, where that is possible.
    """
    alone = {
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_prefer_vector_width": 512,
    }
    if small and jax.__version_info__ < (0, 11):
        alone["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, compiler_options=alone, **options)


def threads_for(program: Any, *args: Any, **kwargs: Any) -> int | None:
    """1 if calls like ``program(*args, **kwargs)`` must take turns, and otherwise None."""
    return 1 if jaxprs.lapack_rank(program.trace(*args, **kwargs).jaxpr.jaxpr) > 2 else None


def results(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``[function(item) for item in items]``. The function must wait for its own results."""
    found: list[Result] = []
    share(function, items, found.append)
    return found


def share(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    then: Callable[[Result], Any] = id,
    threads: int | None = None,
) -> None:
    """Call ``then(function(item))`` for each item: ``function`` on any core, and ``then`` in order.

    The caller works too, and waits for no helper that is busy elsewhere, so calls may nest.
    """
    threads = min(threads or limits.cores(), len(items)) if len(items) > 1 else 1
    if threads == 1:
        for item in items:
            then(function(item))
        return
    job = _Job(function, items, then)
    while len(_helpers) < threads - 1:
        _helpers.append(threading.Thread(target=_serve, name="ujax", daemon=True))
        _helpers[-1].start()
    for _ in range(threads - 1):
        _calls.put(job.help)
    with prompt_exit():
        job.finish()


def stop_if_cancelled() -> None:
    """End a helper's long task, such as a sweep's member, once its caller has given up."""
    if (job := getattr(_cancelled, "job", None)) is not None and job.is_abandoned:
        raise KeyboardInterrupt


class _Job:
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], then: Any):
        self.function, self.items, self.then = function, items, then
        self.options = _options()
        self.changed = threading.Condition()
        self.begun = self.ended = self.delivered = 0
        self.waiting: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        self.is_abandoned = False

    def finish(self) -> None:
        try:
            self._work(Exception)
            with self.changed:
                self.changed.wait_for(lambda: self.ended == self.begun)
        finally:
            # A helper that is busy elsewhere keeps this job in its queue, but not the job's data.
            self.is_abandoned, self.items, self.function, self.then = True, (), id, id
        if self.errors:
            raise self.errors[min(self.errors)]

    def help(self) -> None:
        _cancelled.job = self
        with ExitStack() as stack:
            for name, own, wanted in zip(_OPTIONS, _options(), self.options, strict=True):
                if own != wanted:
                    stack.enter_context(getattr(jax, name)(wanted))
            self._work(BaseException)

    def _work(self, caught: type[BaseException]) -> None:
        while True:
            with self.changed:
                if self.errors or self.begun >= len(self.items):
                    return
                place, item = self.begun, self.items[self.begun]
                self.begun += 1
            try:
                result = self.function(item)
                with self.changed:
                    self.waiting[place] = result
                    while self.delivered in self.waiting:
                        self.then(self.waiting.pop(self.delivered))
                        self.delivered += 1
            except caught as error:
                self.errors[place] = error
            with self.changed:
                self.ended += 1
                self.changed.notify()


def _options() -> list[Any]:
    return [getattr(jax.config, f"jax_{name}") for name in _OPTIONS]


def _serve() -> None:
    while True:
        _calls.get()()
