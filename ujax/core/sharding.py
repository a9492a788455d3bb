"""Move arrays between a host and a mesh of devices, which may span several hosts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

AXIS = "rows"
NOT_TRACEABLE = (
    "mesh cannot be used under jit, vmap or grad. Call the loop or fit directly, "
    "or give the mesh to ujax.sweep."
)


def flat(mesh: Any) -> Mesh:
    """A user's mesh, of any shape and axis types, as one axis that the compiler may split."""
    if not isinstance(mesh, Mesh):
        raise ValueError(
            f"mesh must be a jax.sharding.Mesh, not {mesh!r}. "
            'Pass jax.make_mesh((jax.device_count(),), ("rows",)).'
        )
    return _line(mesh.devices.ravel())


def local(mesh: Mesh) -> Mesh:
    """This host's part of the mesh."""
    return _line(mesh.local_devices)


def hosts(mesh: Mesh | None) -> list[int]:
    """The process indices of the mesh's hosts, in the order of their rows."""
    devices = jax.local_devices() if mesh is None else mesh.devices.flat
    return sorted({device.process_index for device in devices})


def along(mesh: Mesh, axis: int | None) -> NamedSharding:
    """The sharding that splits one axis or, for None, copies the array to every device."""
    return NamedSharding(mesh, PartitionSpec(*([] if axis is None else [None] * axis + [AXIS])))


def place(tree: Any, mesh: Mesh | None, axis: int | None = None) -> Any:
    """Arrays that every host holds whole, put on the mesh."""
    if mesh is None:
        return jax.device_put(tree)

    def put(leaf: Any) -> jax.Array:
        whole = np.asarray(jnp.asarray(leaf) if np.isscalar(leaf) else leaf)
        return jax.make_array_from_callback(whole.shape, along(mesh, axis), whole.__getitem__)

    return _map_numbers(put, tree)


def collect(tree: Any, mesh: Mesh | None) -> Any:
    """The inverse of `place`: ordinary arrays, whole on every host."""
    if mesh is None:
        return tree
    return _map_numbers(lambda leaf: jax.device_put(np.asarray(leaf)), _copy_to_all(tree, mesh))


def total(tree: Any, mesh: Mesh | None) -> Any:
    """The sum over the hosts of each one's NumPy arrays."""
    if mesh is None or len(hosts(mesh)) == 1:
        return tree
    speakers = {device.process_index: device for device in mesh.devices.flat}
    line = _line([speakers[host] for host in hosts(mesh)])

    def stacked(leaf: np.ndarray) -> jax.Array:
        shape = (line.size, *np.shape(leaf))
        return jax.make_array_from_callback(shape, along(line, 0), lambda _: np.asarray(leaf)[None])

    return jax.tree.map(np.asarray, _add_up(jax.tree.map(stacked, tree), line))


def each_host(value: np.ndarray, mesh: Mesh | None) -> np.ndarray:
    """Every host's ``value``, stacked."""
    everyone = np.zeros((len(hosts(mesh)), *value.shape), value.dtype)
    everyone[hosts(mesh).index(jax.process_index())] = value
    # As bytes, since JAX would narrow 64-bit numbers.
    return total(everyone.view(np.uint8), mesh).view(value.dtype)


@partial(jax.jit, static_argnames="mesh")
def _add_up(tree: Any, mesh: Mesh) -> Any:
    return _copy_to_all(jax.tree.map(lambda leaf: leaf.sum(0, leaf.dtype), tree), mesh)


@partial(jax.jit, static_argnames="mesh")
def _copy_to_all(tree: Any, mesh: Mesh) -> Any:
    return jax.lax.with_sharding_constraint(tree, along(mesh, None))


def _line(devices: Any) -> Mesh:
    return Mesh(np.array(devices), (AXIS,), axis_types=(AxisType.Auto,))


def _map_numbers(function: Callable[[Any], Any], tree: Any) -> Any:
    """`jax.tree.map`, with random keys unwrapped meanwhile."""

    def call(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            moved = function(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(moved, impl=jax.random.key_impl(leaf))
        return function(leaf)

    return jax.tree.map(call, tree)
