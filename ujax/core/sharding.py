"""Move arrays between a host and a mesh of devices, which may span several hosts."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ujax.core.tracing import is_traced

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
            'Pass jax.sharding.Mesh(jax.devices(), ("rows",)).'
        )
    return _line(mesh.devices.ravel())


def home(tree: Any) -> Any:
    """The tree with ordinary arrays in place of any that lie on a mesh."""

    def is_away(leaf: Any) -> bool:
        is_known = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
        return is_known and isinstance(leaf.sharding, NamedSharding)

    if not any(map(is_away, jax.tree.leaves(tree))):
        return tree
    return jax.tree.map(lambda leaf: _map_numbers(_copied, leaf) if is_away(leaf) else leaf, tree)


def outside_set_mesh() -> AbstractContextManager[Any]:
    """Suspend `jax.set_mesh`, under which every new array would be copied to all the devices."""
    is_set = not jax.sharding.get_abstract_mesh().empty and not is_traced()
    return jax.set_mesh(None) if is_set else nullcontext()


def hosts(mesh: Mesh | None) -> list[int]:
    """The process indices of the mesh's hosts, in the order of their rows."""
    if mesh is None:
        return [jax.process_index()]
    return sorted({device.process_index for device in mesh.devices.flat})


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
    return _map_numbers(_copied, _copy_to_all(tree, mesh))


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


def check_agreement(tree: Any, mesh: Mesh | None) -> None:
    """Refuse to start unless every host has the same numbers, but for rounding."""
    if len(hosts(mesh)) == 1:
        return

    def mark(leaf: Any) -> np.ndarray:
        values = np.nan_to_num(np.ravel(leaf).astype(float), posinf=0, neginf=0)
        # The random projection feels signs and order, and the norm keeps the sum clear of 0.
        signs = np.random.default_rng(0).uniform(-2, 2, len(values))
        return 8 * np.linalg.norm(values) + values @ signs

    marks = each_host(np.array([mark(raw(leaf)) for leaf in jax.tree.leaves(tree)]), mesh)
    if not np.allclose(marks, marks[:1], rtol=1e-4, atol=0):
        raise ValueError(
            "The hosts start from different states. Give init the same key and "
            "ujax.shard(x, mesh), and keep a checkpoint where every host can read it."
        )


def raw(leaf: Any) -> Any:
    """A random key's numbers, and any other leaf as it is."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def is_key(leaf: Any) -> bool:
    """Whether a leaf is a typed random key, or an array of them."""
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _copied(leaf: Any) -> jax.Array:
    return jax.device_put(np.asarray(leaf))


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
        if is_key(leaf):
            moved = function(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(moved, impl=jax.random.key_impl(leaf))
        return function(leaf)

    return jax.tree.map(call, tree)
