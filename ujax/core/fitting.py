"""What every ``fit`` shares: its options, the length of its run, and its restarts.

Each word means the same in all of them. ``epochs`` counts passes over the rows, so with full
batches it is ``max_steps``. ``batch_size`` chooses mini-batches, and None chooses full batches.
"""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import Array

from ujax.core import identity, sharding, validation
from ujax.core.batch import Update
from ujax.core.history import History
from ujax.core.loops import converge, loop_options, train
from ujax.core.resuming import OfFit
from ujax.core.source import Source
from ujax.core.tracing import is_traced, namespace, select

Fit = TypeVar("Fit")
Function = TypeVar("Function", bound=Callable[..., Any])

MOST_RESTARTS = 10_000
_LEAST_STEPS = 500
# A checkpoint resumes whatever these are. The loop itself compares the rest of its options.
_NOT_IDENTITY = {"checkpoint", "progress", "mesh", "monitor", "epochs", "max_steps"}


def entry(
    *callees: Callable[..., Any], without: Iterable[str] = ()
) -> Callable[[Function], Function]:
    """Mark a public function that passes its ``**options`` on to the ``callees``.

    `help` then shows their keywords too, but those in ``without``, and any other is refused. A
    ``checkpoint`` learns the call's arguments, so that it resumes no other call.
    """

    def decorate(function: Function) -> Function:
        own = inspect.signature(function)
        known = {p.name: p for p in own.parameters.values() if p.kind is not p.VAR_KEYWORD}
        described = []
        for callee in callees:
            for name, option in inspect.signature(callee).parameters.items():
                if option.kind is option.KEYWORD_ONLY and name not in {*known, *without}:
                    known[name] = option
                    described += re.findall(
                        rf"^    {name}: .*(?:\n {{8}}.*)*", inspect.getdoc(callee) or "", re.M
                    )
        signature = own.replace(parameters=list(known.values()))

        @functools.wraps(function)
        def public(*args: Any, **options: Any) -> Any:
            for name in options.keys() - known.keys():
                raise TypeError(
                    f"{function.__name__} has no option {name!r}. It takes {', '.join(known)}."
                )
            path = options.get("checkpoint")
            if path is not None and not isinstance(path, OfFit) and not is_traced(args, options):
                given = signature.bind(*args, **options)
                given.apply_defaults()
                names = [name for name in given.arguments if name not in _NOT_IDENTITY]
                marks = {name: identity.digest(given.arguments[name]) for name in names}
                options["checkpoint"] = OfFit(path, marks)
            with sharding.outside_set_mesh():
                return function(*args, **options)

        public.__signature__ = signature  # type: ignore[attr-defined]
        public.__doc__ = inspect.getdoc(function)
        if described:
            more = textwrap.dedent("\n".join(described))
            public.__doc__ = f"{public.__doc__}\n\nKeyword Args:\n{textwrap.indent(more, '    ')}"
        return cast(Function, public)

    return decorate


@dataclasses.dataclass(frozen=True)
class Plan:
    """The loop that a ``fit`` runs, its options, and the most ``steps`` that it takes."""

    loop: Callable[..., tuple[Any, History]]
    options: dict[str, Any]
    steps: int

    @property
    def is_full_batch(self) -> bool:
        return self.loop is converge

    def run(
        self, update: Update, state: Fit, data: Source, key: Array, **changes: Any
    ) -> tuple[Fit, History]:
        """Run the loop, with some of its options changed if need be."""
        keyed = {} if self.is_full_batch else {"key": key}
        return self.loop(update, state, data, **keyed | self.options | changes)


def full_batches(options: dict[str, Any], *, max_steps: int = 300, tol: float = 1e-6) -> Plan:
    """`ujax.converge`, with its keywords taken out of ``options``, and these defaults."""
    if options.pop("sampler", None) is not None:
        raise ValueError("sampler picks mini-batches. Pass batch_size with it.")
    options.pop("batch_size", None)
    epochs, given = options.pop("epochs", None), loop_options(options, converge)
    given = {name: value for name, value in given.items() if value is not None}
    if (
        epochs is not None
        and given.setdefault("max_steps", validation.size("epochs", epochs)) != epochs
    ):
        raise ValueError(
            "With full batches a step is an epoch. Pass epochs or max_steps, not both."
        )
    given = {"max_steps": max_steps, "tol": tol} | given
    return Plan(converge, given, validation.size("max_steps", given["max_steps"]))


def mini_batches(
    options: dict[str, Any],
    rows: int,
    batch_size: int | None,
    epochs: int | None,
    *,
    usual_epochs: int = 10,
    usual_steps: tuple[int, float] = (_LEAST_STEPS, 50_000),
) -> Plan:
    """`ujax.train`, with its keywords taken out of ``options``.

    With no ``epochs`` it runs ``usual_epochs``, or the whole epochs that bring it within the range
    of ``usual_steps``.
    """
    if any(options.pop(name, None) is not None for name in ("max_steps", "tol")):
        raise ValueError("max_steps and tol are for full batches. With batch_size, use epochs.")
    each = 1 if batch_size is None else -(-rows // validation.size("batch_size", batch_size))
    if epochs is None:
        epochs = -(-int(np.clip(usual_epochs * each, *usual_steps)) // each)
    given = loop_options(options, train) | {"epochs": epochs, "batch_size": batch_size}
    return Plan(train, given, validation.size("epochs", epochs) * each)


def plan(
    options: dict[str, Any], rows: int, batch_size: int | None, epochs: int | None, **defaults: Any
) -> Plan:
    """For a batch rule: `mini_batches` given a ``batch_size``, or else `full_batches`."""
    if batch_size is not None:
        return mini_batches(options, rows, batch_size, epochs)
    options["epochs"] = epochs
    return full_batches(options, **defaults)


def keys(
    key: Array, restarts: int | None, usual: int = 1, checkpoint: Any = None
) -> Iterator[Array]:
    """A key for each start, the first being ``key`` itself. None asks for the ``usual`` number."""
    if restarts is None:
        restarts = usual if checkpoint is None else 1
    if validation.size("restarts", restarts) > MOST_RESTARTS:
        raise ValueError(f"restarts must be at most {MOST_RESTARTS:,}, not {restarts:,}.")
    if restarts > 1 and checkpoint is not None:
        raise ValueError("checkpoint holds one run, so it needs restarts=1.")
    return (jax.random.fold_in(key, attempt) if attempt else key for attempt in range(restarts))


def best(fits: Iterable[Fit], loss: Callable[[Fit], Any]) -> Fit:
    """The first of the fits of lowest ``loss``. A single fit is not scored."""

    def score(fit: Fit) -> Any:
        value = loss(fit)
        return namespace(value).nan_to_num(value, nan=np.inf)

    others = iter(fits)
    kept, lowest = next(others), None
    for fit in others:
        lowest, new = score(kept) if lowest is None else lowest, score(fit)
        kept, lowest = select(new < lowest, (fit, new), (kept, lowest))
    return kept
