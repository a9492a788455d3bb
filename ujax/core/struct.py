"""Frozen dataclasses that are pytrees, and that JAX never takes for one another.

`jax.tree_util.register_dataclass`, which Flax's structs use, gives equal tree structures to
classes with equal fields. A jitted function can then run one class's program on the other.
"""

import dataclasses
from operator import attrgetter
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """A field that is part of the program, and not a leaf. A new value compiles anew."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Struct:
    """The base of states and of other pytrees. Annotate the fields, as in a dataclass."""

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        varying = [field.name for field in fields if field.name not in fixed]
        keys = [jax.tree_util.GetAttrKey(name) for name in varying]
        getters = [attrgetter(name) for name in varying], [attrgetter(name) for name in fixed]

        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            return [get(node) for get in getters[0]], tuple([get(node) for get in getters[1]])

        def flatten_with_keys(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, statics = flatten(node)
            return list(zip(keys, children, strict=True)), statics

        def unflatten(statics: tuple[Any, ...], children: Any) -> Any:
            node = object.__new__(cls)
            node.__dict__.update(zip(varying + fixed, (*children, *statics), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
