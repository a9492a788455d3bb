"""A tree's layout as JSON: its containers, static fields and the names of its types and leaves."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ujax.core import saved_types


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands for a leaf, which tells it from a static field."""

    name: str
    shape: tuple[int, ...]


def slotted(tree: Any) -> tuple[Any, dict[str, Any]]:
    """The tree with a `Slot` in place of each leaf, and the leaves by key path."""
    entries, structure = jax.tree.flatten_with_path(tree)
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in entries}
    slots = [Slot(name, np.shape(leaf)) for name, leaf in leaves.items()]
    return jax.tree.unflatten(structure, slots), leaves


def members(node: Any) -> dict[Any, Any] | None:
    """What a container or one of ujax's records holds, by key or field. Otherwise None."""
    if type(node) in (list, tuple):
        return dict(enumerate(node))
    if type(node) is dict:
        return node
    if saved_types.type_name(type(node)) is None:
        return None
    names = getattr(type(node), "_fields", None)
    if names is None:
        names = [field.name for field in dataclasses.fields(node) if field.init]
    return {name: getattr(node, name) for name in names}


def describe(node: Any) -> Any:
    """The layout of a `slotted` tree. Of the user's own code it holds only the name."""
    if isinstance(node, np.generic):
        return node.item()
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, Slot):
        return {"leaf": node.name}
    if type(node) in (list, tuple):
        return {type(node).__name__: [describe(item) for item in node]}
    if type(node) is dict:
        return {"dict": [[describe(key), describe(value)] for key, value in node.items()]}
    if (fields := members(node)) is not None:
        described = {name: describe(value) for name, value in fields.items()}
        return {"type": saved_types.type_name(type(node)), "fields": described}
    if name := saved_types.code_name(node):
        return {"code": name}
    return {"user": getattr(node, "__name__", type(node).__name__)}


def is_users(node: Any) -> bool:
    """Whether a file cannot name this node, so that only `like` can supply it."""
    return isinstance(layout := describe(node), dict) and "user" in layout


def difference(saved: Any, like: Any, ignored: set[tuple[type, str]], where: str = "") -> str:
    """The first shape, setting or type in which two `slotted` trees differ, or "".

    The fields in ``ignored`` are not compared, nor is the user's own code.
    """
    ours, theirs, what = members(saved), members(like), where or "the tree"
    if isinstance(saved, Slot) and isinstance(like, Slot):
        is_same = saved.shape == like.shape
        return "" if is_same else f"{what} has shape {saved.shape}, not {like.shape}"
    if ours is None or theirs is None or type(saved) is not type(like):
        is_same = describe(saved) == describe(like)
        return "" if is_same else f"{what} is {_brief(saved)}, not {_brief(like)}"
    for key in ours | theirs:
        inner = where + (f"[{key!r}]" if type(saved) in (list, tuple, dict) else f".{key}")
        if key not in ours or key not in theirs:
            return f"only {'the file' if key in ours else '`like`'} has {inner}"
        # The names of a DataFrame's columns are learned, not set.
        is_compared = (type(saved), key) not in ignored and not inner.endswith(".header")
        if is_compared and (found := difference(ours[key], theirs[key], ignored, inner)):
            return found
    return ""


def _brief(node: Any) -> str:
    if isinstance(node, Slot):
        return "a value"
    if members(node) is None:
        return repr(getattr(node, "__name__", node))
    return f"a {saved_types.type_name(type(node)) or type(node).__name__}"
