"""Say what to install when an optional library is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports of the libraries that come with that extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which comes with ujax's {extra!r} extra. "
            f'In a clone of ujax, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
