"""Save and load any pytree as one safetensors file, with no pickle.

Each leaf is a tensor named by its key path (`saved_tensors`). Beside them is the tree's layout
(`saved_layout`), in which ujax's own types have stable names such as ``kmeans.State``
(`saved_types`). Older files are brought up to date as they are read (`saved_versions`).
"""

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ujax.core import saved_layout, saved_tensors, saved_types, saved_versions
from ujax.core.saved_layout import Slot


def save(path: str | os.PathLike[str], state: Any) -> None:
    """Write ``state`` to ``path``. A reader sees the old file or the new one, never a part."""
    tree, leaves = saved_layout.slotted(state)
    saved_tensors.write(path, saved_layout.describe(tree), leaves)


def load(path: str | os.PathLike[str], like: Any = None, *, part: Sequence[str] = ()) -> Any:
    """Read what :func:`save` wrote.

    A tree that holds your own code (a network, an optimiser, a class) needs ``like``: a tree
    built the same way, which supplies that code. Its values are ignored. ``part`` lists the keys
    or fields that lead to the only part to read, and raises KeyError if there is none.
    """
    reader = _Reader(path, has_like=like is not None)
    node, where = reader.file.tree, ""
    for key in part:
        node, step = _children(node)[key]
        where += step
    expected = saved_layout.slotted(like)[0]
    state = reader.build(node, expected, where)
    if like is not None:
        found = saved_layout.slotted(state)[0]
        if difference := saved_layout.difference(found, expected, reader.defaulted):
            raise reader.mismatch(difference)
    return state


def _children(node: Any) -> dict[Any, tuple[Any, str]]:
    """Each member of a layout's node by its key, with its step in the names of leaves."""
    match node:
        case {"list": items} | {"tuple": items}:
            return {place: (item, f"[{place}]") for place, item in enumerate(items)}
        case {"dict": items}:
            return {_key(key): (item, f"[{_key(key)!r}]") for key, item in items}
        case {"fields": fields}:
            return {name: (item, f".{name}") for name, item in fields.items()}
    return {}


def _key(node: Any) -> Any:
    if isinstance(node, dict) and "tuple" not in node:
        raise ValueError("The file has a dict whose keys are not numbers, strings or tuples.")
    return tuple(map(_key, node["tuple"])) if isinstance(node, dict) else node


class _Reader:
    def __init__(self, path: str | os.PathLike[str], has_like: bool):
        self.path, self.has_like, self.file = path, has_like, saved_tensors.read(path)
        self.defaulted: set[tuple[type, str]] = set()  # Fields that are newer than the file.

    def build(self, node: Any, like: Any, where: str) -> Any:
        """The value of a layout's node, whose leaves' names begin with ``where``."""
        match node:
            case {"leaf": name}:
                return self.file.leaf(name)
            case {"user": name}:
                return self._users(name, like, where)
            case {"code": name}:
                return saved_types.named_code(name) or _unknown(name)
            case {"type": name} if self.file.version == 1 and name in saved_versions.WRAPPERS:
                inner, step = _children(node)[saved_versions.WRAPPERS[name]]
                return self.build(inner, like, where + step)
            case dict():
                likes = saved_layout.members(like) or {}
                values = {
                    key: self.build(child, likes.get(key), where + step)
                    for key, (child, step) in _children(node).items()
                }
                if "type" in node:
                    return self._record(node["type"], values)
                if "dict" in node:
                    return values
                return (list if "list" in node else tuple)(values.values())
        return node

    def mismatch(self, difference: str) -> ValueError:
        return ValueError(
            f"{self.path} does not match `like`: {difference}. Build `like` with the saved "
            "settings, or use another file."
        )

    def _record(self, name: str, fields: dict[str, Any]) -> Any:
        if self.file.version == 1:
            todays, fields = saved_versions.upgraded(name, fields)
            if todays is None:
                return fields
            name = todays
        cls = saved_types.named_type(name) or _unknown(name)
        try:
            record = cls(**fields)
        except TypeError as error:
            raise ValueError(
                f"The saved {name} has other fields than this ujax's ({error}). "
                "Load it with the version that wrote it."
            ) from error
        every = saved_layout.members(record) or {}
        self.defaulted |= {(cls, field) for field in every if field not in fields}
        return record

    def _users(self, name: str, like: Any, where: str) -> Any:
        """``like``, which is the user's own code, with the file's leaves in its slots."""
        if not self.has_like:
            raise ValueError(
                f"The saved state holds code that is not ujax's ({name}). "
                "Pass like=, a state built the same way."
            )
        if not saved_layout.is_users(like):
            raise self.mismatch(f"only the file has your {name} at {where or 'its root'}")
        entries, structure = jax.tree.flatten_with_path(like)
        slots = {where + jax.tree_util.keystr(path): slot for path, slot in entries}
        if not all(isinstance(slot, Slot) for slot in slots.values()):  # A static field.
            return like
        saved = {name for name in self.file.kinds if name.startswith((f"{where}.", f"{where}["))}
        for odd in sorted(saved ^ slots.keys()):
            raise self.mismatch(f"only {'the file' if odd in saved else '`like`'} has {odd}")
        leaves = [self.file.leaf(name) for name in slots]
        for leaf, slot in zip(leaves, slots.values(), strict=True):
            if np.shape(leaf) != slot.shape:
                raise self.mismatch(f"{slot.name} has shape {np.shape(leaf)}, not {slot.shape}")
        return jax.tree.unflatten(structure, leaves)


def _unknown(name: str) -> Any:
    raise ValueError(f"This ujax has no {name}. Load it with the version that wrote it.")
