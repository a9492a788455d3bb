"""How a program that is run from a shell should behave, which a library must not decide."""

import atexit
import contextlib
import gc
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import jax


def take_over() -> None:
    """Keep compiled programs for the next run, and let Ctrl-C end this one at once."""
    # Imports and tracing make many objects and little garbage, so collecting them wastes time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Only a profiler would read them.
    # XLA logs pages of harmless CPU features for each program that it finds in the cache.
    jax.config.update("jax_logging_level", os.environ.get("JAX_LOGGING_LEVEL", "CRITICAL"))
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError, RuntimeError):  # With no home, compile each time.
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ujax", "jax")
            cache.mkdir(0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(cache))
            if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    # Python's own handler would wait for XLA to return.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Nothing is flushed at such an end. Users' names must print on any terminal, too.
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """End with a message, and no traceback, for the errors that a user can mend."""
    try:
        yield
    except (ValueError, OSError, ModuleNotFoundError) as error:
        raise SystemExit(f"error: {error}") from error
