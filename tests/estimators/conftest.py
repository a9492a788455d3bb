import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def _quick_compiles():
    """These tests fit many tiny tables, so compiling is all their cost."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
