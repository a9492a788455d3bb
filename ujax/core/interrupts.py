"""End a script promptly after Ctrl-C.

Python raises KeyboardInterrupt at once, but a compiled program cannot be cancelled, and the
interpreter's last act is to wait for it.
"""

import atexit
import faulthandler
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_GRACE_SECONDS = 1.5


class _Deadline:
    def __del__(self) -> None:
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            silence = os.open(os.devnull, os.O_WRONLY)
            faulthandler.dump_traceback_later(_GRACE_SECONDS, file=silence, exit=True)


@contextmanager
def prompt_exit() -> Iterator[None]:
    """If Ctrl-C in here ends the script, cut the wait short once every exit handler has run."""
    try:
        yield
    except KeyboardInterrupt:
        atexit.register(id, _Deadline())  # Arguments are released after the last handler has run.
        raise
