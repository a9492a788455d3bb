import importlib
import itertools
import pkgutil

import jax
import numpy as np

import ujax
from ujax.core.struct import Struct, static


class Scaled(Struct):
    value: float
    power: int = static(default=1)


class Sibling(Scaled):
    pass


def descendants(cls):
    return [cls] + [d for child in cls.__subclasses__() for d in descendants(child)]


def test_a_struct_crosses_jit_with_its_type_and_static_fields():
    result = jax.jit(lambda s: s.replace(value=s.value**s.power))(Sibling(3.0, power=2))
    assert type(result) is Sibling and (result.value, result.power) == (9, 2)


def test_no_two_types_have_equal_tree_structures():
    for module in pkgutil.walk_packages(ujax.__path__, "ujax."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    structures = []
    for cls in set(descendants(Struct)[1:]):
        node = object.__new__(cls)
        node.__dict__.update(dict.fromkeys(cls.__dataclass_fields__, 0))
        structures.append(jax.tree.structure(node))
    assert len(structures) > 30
    assert not any(a == b for a, b in itertools.combinations(structures, 2))


def test_oja_and_sanger_are_told_apart(key):
    states = [rule.init(key, np.eye(3), 2) for rule in (ujax.oja, ujax.sanger)]
    assert jax.tree.structure(states[0]) != jax.tree.structure(states[1])
