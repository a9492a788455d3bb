"""The safetensors file: a tensor for each leaf, and a layout, a version and a checksum."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from ujax.core.files import replacing

VERSION = 2


class Contents(NamedTuple):
    version: int
    tree: Any  # The layout, in which a leaf is its name.
    kinds: dict[str, str]
    tensors: dict[str, np.ndarray]

    def leaf(self, name: str) -> Any:
        """A leaf, as the kind of value that was saved."""
        tensor, kind = self.tensors[name], self.kinds[name]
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
            return jax.device_put(tensor)
        return jax.random.wrap_key_data(jax.device_put(tensor), impl=kind.removeprefix("key:"))


def write(path: str | os.PathLike[str], tree: Any, leaves: dict[str, Any]) -> None:
    """Write a layout and its leaves."""
    kinds = {name: _kind(leaf) for name, leaf in leaves.items()}
    tensors = {name: _tensor(name, leaf, kinds[name]) for name, leaf in leaves.items()}
    layout = json.dumps({"tree": tree, "kinds": kinds})
    metadata = {
        "format": "ujax",
        "version": str(VERSION),
        "layout": layout,
        "sha256": checksum(layout, tensors),
    }
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata))


def read(path: str | os.PathLike[str]) -> Contents:
    """What `write` wrote, unless the file is foreign, newer or damaged."""
    path = Path(path).expanduser()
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
    layout = metadata.get("layout", "")
    if metadata.get("sha256") != checksum(layout, tensors) or not version.isdecimal():
        raise ValueError(f"{path} is damaged: it does not match its checksum. Use another copy.")
    return Contents(int(version), tensors=tensors, **json.loads(layout))


def checksum(layout: str, tensors: dict[str, np.ndarray]) -> str:
    """The SHA-256 hash of a file's contents."""
    digest = hashlib.sha256(layout.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()


def _kind(leaf: Any) -> str:
    if isinstance(leaf, jax.Array):
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return f"key:{jax.random.key_impl(leaf)}"
        return "jax"
    if isinstance(leaf, np.ndarray | np.generic):
        return "numpy"
    return "text" if isinstance(leaf, str) else "python"


def _tensor(name: str, leaf: Any, kind: str) -> np.ndarray:
    if kind == "text":
        return np.frombuffer(leaf.encode(), np.uint8)
    tensor = np.asarray(jax.random.key_data(leaf) if kind.startswith("key:") else leaf, order="C")
    if tensor.dtype.kind in "OSUMm":
        raise ValueError(
            f"state{name} is a {type(leaf).__name__} of dtype {tensor.dtype}. "
            "Only numbers, arrays of numbers and strings can be saved."
        )
    return tensor.astype(tensor.dtype.newbyteorder("="), copy=False)
