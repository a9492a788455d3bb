"""Save and load any pytree as one safetensors file, with no pickle.

Each leaf is a tensor named by its key path. The file's metadata holds a format version, a
checksum and the tree's layout as JSON, in which ujax's own types appear under stable names such
as ``kmeans.State``.
"""

import dataclasses
import hashlib
import importlib
import json
import os
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

import ujax
from ujax.core.files import replacing

VERSION = 1


def save(path: str | os.PathLike[str], state: Any) -> None:
    """Write ``state`` to ``path``. A reader sees the old file or the new one, never a part."""
    leaves, tree = _flatten(state)
    tensors = {name: _to_tensor(name, leaf) for name, leaf in leaves.items()}
    kinds = {name: _kind(leaf) for name, leaf in leaves.items()}
    layout = json.dumps({"tree": _describe(tree), "kinds": kinds})
    metadata = {
        "format": "ujax",
        "version": str(VERSION),
        "layout": layout,
        "sha256": _checksum(layout, tensors),
    }
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata))


def load(path: str | os.PathLike[str], like: Any = None, *, part: Sequence[str] = ()) -> Any:
    """Read what :func:`save` wrote.

    A tree that holds your own code (a network, an optimiser, a class) needs ``like``: a tree
    built the same way, which supplies that code. Its values are ignored. ``part`` lists the keys
    or fields that lead to the only part to read, and raises KeyError if there is none.
    """
    layout, tensors = _read(Path(path))
    layout, tensors = _part(layout, tensors, part)
    leaves = {name: _from_tensor(tensors[name], kind) for name, kind in layout["kinds"].items()}
    if like is None:
        return _rebuild(layout["tree"], leaves)

    expected, tree = _flatten(like)
    difference = _leaf_difference(leaves, expected) or _layout_difference(
        layout["tree"], _describe(tree)
    )
    if difference:
        raise ValueError(
            f"{path} does not match `like`: {difference}. Build `like` with the saved settings, "
            "or use another file."
        )
    return jax.tree.map(lambda slot: leaves[slot.name], tree)


def _part(layout: Any, tensors: dict[str, Any], keys: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    """The file as if only the part at ``keys`` had been saved."""
    tree, prefix = layout["tree"], ""
    for key in keys:
        node = tree if isinstance(tree, dict) else {}
        prefix += f"[{key!r}]" if "dict" in node else f".{key}"
        tree = node.get("fields", {str(name): item for name, item in node.get("dict", [])})[key]
    names = {
        name: name.removeprefix(prefix)
        for name in layout["kinds"]
        if name == prefix or name.startswith((f"{prefix}.", f"{prefix}["))
    }

    def renamed(node: dict[str, Any]) -> dict[str, Any]:
        return {"leaf": names[node["leaf"]]} if isinstance(node.get("leaf"), str) else node

    kinds = {names[name]: layout["kinds"][name] for name in names}
    layout = {"tree": json.loads(json.dumps(tree), object_hook=renamed), "kinds": kinds}
    return layout, {names[name]: tensors[name] for name in names}


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    path.open("rb").close()  # Python's errors for a missing file or a folder name the path.
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "ujax":
                raise ValueError(f"{path} is a safetensors file that ujax.save did not write.")
            version = metadata.get("version", "")
            if version.isdecimal() and int(version) > VERSION:
                raise ValueError(
                    f"{path} has format version {version}, and this ujax reads up to {VERSION}. "
                    "Upgrade ujax."
                )
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or ujax.save did not write it ({error}).") from error
    if metadata.get("sha256") != _checksum(metadata.get("layout", ""), tensors):
        raise ValueError(f"{path} is damaged: it does not match its checksum. Use another copy.")
    return json.loads(metadata["layout"]), tensors


def _checksum(layout: str, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(layout.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()


# Leaves


class _Slot:
    """Stands for a leaf in a tree's layout."""

    def __init__(self, name: str):
        self.name = name


def _flatten(tree: Any) -> tuple[dict[str, Any], Any]:
    """The leaves by key path, and the tree with a slot in place of each."""
    entries, structure = jax.tree.flatten_with_path(tree)
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in entries}
    return leaves, jax.tree.unflatten(structure, map(_Slot, leaves))


def _kind(leaf: Any) -> str:
    if isinstance(leaf, jax.Array):
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return f"key:{jax.random.key_impl(leaf)}"
        return "jax"
    if isinstance(leaf, np.ndarray | np.generic):
        return "numpy"
    return "text" if isinstance(leaf, str) else "python"


def _to_tensor(name: str, leaf: Any) -> np.ndarray:
    kind = _kind(leaf)
    if kind == "text":
        return np.frombuffer(leaf.encode(), np.uint8)
    tensor = np.asarray(jax.random.key_data(leaf) if kind.startswith("key:") else leaf, order="C")
    if tensor.dtype.kind in "OSUMm":
        raise ValueError(
            f"state{name} is a {type(leaf).__name__} of dtype {tensor.dtype}. "
            "Only numbers, arrays of numbers and strings can be saved."
        )
    return tensor.astype(tensor.dtype.newbyteorder("="), copy=False)


def _from_tensor(tensor: np.ndarray, kind: str) -> Any:
    if kind == "numpy":
        return tensor
    if kind == "python":
        return tensor.item()
    if kind == "text":
        return tensor.tobytes().decode()
    if jax.dtypes.canonicalize_dtype(tensor.dtype) != tensor.dtype:
        raise ValueError(
            f"The file holds {tensor.dtype} arrays, which would lose precision. "
            'Call jax.config.update("jax_enable_x64", True) first.'
        )
    if kind == "jax":
        return jnp.asarray(tensor)
    return jax.random.wrap_key_data(jnp.asarray(tensor), impl=kind.removeprefix("key:"))


def _leaf_difference(saved: dict[str, Any], expected: dict[str, Any]) -> str | None:
    for name in sorted(saved.keys() ^ expected.keys()):
        return f"only {'the file' if name in saved else '`like`'} has {name}"
    for name, leaf in saved.items():
        if np.shape(leaf) != np.shape(expected[name]):
            return f"{name} has shape {np.shape(leaf)}, not {np.shape(expected[name])}"
    return None


# Layout: containers, static fields and the names of types


def _describe(node: Any) -> Any:
    if isinstance(node, np.generic):
        return node.item()
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, _Slot):
        return {"leaf": node.name}
    if type(node) in (list, tuple):
        return {type(node).__name__: [_describe(item) for item in node]}
    if type(node) is dict:
        return {"dict": [[_describe(key), _describe(value)] for key, value in node.items()]}
    if isinstance(node, types.ModuleType | types.FunctionType) and (name := _public_name(node)):
        return {"code": name}
    if _is_record(type(node)) and (name := _public_name(type(node))):
        fields = getattr(node, "_fields", None)
        if fields is None:
            fields = [field.name for field in dataclasses.fields(node) if field.init]
            fields = [key for key in fields if key != "header" or node.header is not None]
        return {"type": name, "fields": {key: _describe(getattr(node, key)) for key in fields}}
    return {"user": getattr(node, "__name__", type(node).__name__)}


def _rebuild(node: Any, leaves: dict[str, Any]) -> Any:
    match node:
        case {"leaf": name}:
            return leaves[name]
        case {"list": items}:
            return [_rebuild(item, leaves) for item in items]
        case {"tuple": items}:
            return tuple(_rebuild(item, leaves) for item in items)
        case {"dict": items}:
            return {_rebuild(key, leaves): _rebuild(value, leaves) for key, value in items}
        case {"user": name}:
            raise ValueError(
                f"The saved state holds code that is not ujax's ({name}). "
                "Pass like=, a state built the same way."
            )
        case {"code": name} if (code := _look_up(name)) is not None:
            return code
        case {"type": name, "fields": fields} if _is_record(record := _look_up(name)):
            values = {key: _rebuild(value, leaves) for key, value in fields.items()}
            try:
                return record(**values)
            except TypeError as error:
                raise ValueError(
                    f"The saved {name} has other fields than this ujax's ({error}). "
                    "Load it with the version that wrote it."
                ) from error
        case {"code": name} | {"type": name}:
            raise ValueError(f"This ujax has no {name}. Load it with the version that wrote it.")
    return node


def _layout_difference(saved: Any, expected: Any, field: str = "the tree") -> str | None:
    """The first static field or type that differs. The user's own code can't be compared."""
    if isinstance(saved, dict) and isinstance(expected, dict) and saved.keys() == expected.keys():
        if "user" in saved:
            return None
        pairs = [(saved[key], expected[key], key) for key in saved]
    elif isinstance(saved, list) and isinstance(expected, list) and len(saved) == len(expected):
        pairs = [(*pair, field) for pair in zip(saved, expected, strict=True)]
    else:
        return None if saved == expected else f"{field} is {saved!r}, not {expected!r}"
    return next(filter(None, (_layout_difference(*pair) for pair in pairs)), None)


def _is_record(cls: Any) -> bool:
    """Whether calling ``cls`` only stores its arguments: a dataclass or a named tuple."""
    return isinstance(cls, type) and (dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"))


def _public_name(code: Any) -> str | None:
    """``module.name`` without the subpackage, so that moving a module breaks no file."""
    is_module = isinstance(code, types.ModuleType)
    path = (code.__name__ if is_module else code.__module__ or "").split(".")
    if path[0] not in ("ujax", "optax"):
        return None
    module = "optax" if path[0] == "optax" else path[-1]
    name = module if is_module else f"{module}.{code.__name__}"
    return name if _look_up(name) is code else None


def _look_up(name: str) -> Any:
    """The object of that public name, or None.

    A file can have only the modules of ujax's own table imported. The parts of a state are found
    among the modules that its rule has loaded.
    """
    stem, _, attribute = name.partition(".")
    if name == "driver.History":
        return ujax.History
    table = {path.rpartition(".")[2]: path for path in ("optax", *ujax._NAMES.values())}
    if path := (table | ujax._MODULES).get(stem):
        modules = [importlib.import_module(path)]
    else:
        loaded = [key for key in sys.modules if key.startswith("ujax.")]
        modules = [sys.modules[key] for key in loaded if key.endswith(f".{stem}")]
    found = [vars(module).get(attribute) if attribute else module for module in modules]
    return next((code for code in found if code is not None), None)
