"""Keep a run's progress in a file, and take it up again only in the same run."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ujax.core import checkpoint, identity, sharding
from ujax.core.schedules import Decay


@dataclasses.dataclass(frozen=True)
class OfFit:
    """A checkpoint's path, with a hash of each argument of the ``fit`` that it belongs to.

    Those stand in for the loop's start and data, which `fit` computes, on a GPU not always to the
    same last bit.
    """

    path: str | os.PathLike[str]
    arguments: dict[str, str]

    def __fspath__(self) -> str:
        return os.fspath(self.path)


class Checkpoint:
    """The file of one run. ``data`` gives a hash of the rows, and ``settings`` are by name."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        start: Any,
        data: Callable[[], str],
        settings: dict[str, Any],
        mesh: Mesh | None,
    ):
        self.path, self.mesh = Path(path).expanduser(), mesh
        self._given = {name: identity.digest(value) for name, value in settings.items()}
        self._data: Callable[[], str] | None = data
        self._origin: dict[str, str] | None = None
        if isinstance(path, OfFit):
            schedules = jax.tree.leaves(start, is_leaf=lambda node: isinstance(node, Decay))
            spans = [np.round(each.steps) for each in schedules if isinstance(each, Decay)]
            self._given |= path.arguments | {"span": identity.digest(spans)}
            self._data = None
        else:
            self._given["state"] = identity.digest(start)

    def write(self, state: Any, rest: Any) -> None:
        """Save the state, and the leaves of the ``rest`` of the run."""
        origin = self._identify()
        if sharding.hosts(self.mesh)[0] == jax.process_index():
            run = {"state": state, "rest": jax.tree.leaves(rest)}
            checkpoint.save(self.path, {"run": run, "inputs": origin})

    def read(self, like: Any) -> tuple[Any, list[Any]]:
        """What `write` was given, unless it is from another run."""
        try:
            saved = checkpoint.load(self.path, part=["inputs"])
        except KeyError:
            raise self._refusal("does not record its inputs, so it cannot be verified") from None
        origin = self._identify()
        changed = [name for name in origin | saved if saved.get(name) != origin.get(name)]
        if changed == ["span"]:
            raise self._refusal("is from a fit whose schedules span another number of epochs")
        if changed:
            names = ", ".join(name for name in changed if name != "span")
            raise self._refusal(f"is from a run with other data, settings or key ({names})")
        state = checkpoint.load(self.path, like, part=["run", "state"])
        return state, checkpoint.load(self.path, part=["run", "rest"])

    def _identify(self) -> dict[str, str]:
        if self._origin is None:
            own = self._given | ({} if self._data is None else {"data": self._data()})
            marks = np.array([list(bytes.fromhex(mark)) for mark in own.values()], np.uint8)
            of_hosts = sharding.each_host(marks, self.mesh).swapaxes(0, 1)
            self._origin = dict(zip(own, map(identity.digest, of_hosts), strict=True))
        return self._origin

    def _refusal(self, why: str) -> ValueError:
        return ValueError(
            f"checkpoint {self.path} {why}. Name another file, or delete it. "
            "ujax.salvage(path) gives its state, which ujax.train can take further."
        )


def salvage(path: str | os.PathLike[str], like: Any = None) -> Any:
    """The state that a checkpoint had reached. ``like`` is as for `ujax.load`."""
    try:
        return checkpoint.load(path, like, part=["run", "state"])
    except KeyError:
        raise ValueError(f"{path} is not a checkpoint. Open it with ujax.load.") from None
