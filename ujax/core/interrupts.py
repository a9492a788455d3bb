"""End a script promptly after Ctrl-C.

Python raises KeyboardInterrupt at once, but a compiled program cannot be cancelled, and the
interpreter's last act is to wait for it.
"""

import atexit
import faulthandler
import os
import sys

_GRACE_SECONDS = 1.5


class _Deadline:
    def __del__(self) -> None:
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            silence = os.open(os.devnull, os.O_WRONLY)
            faulthandler.dump_traceback_later(_GRACE_SECONDS, file=silence, exit=True)


def do_not_wait_at_exit() -> None:
    """If Ctrl-C ends the script, cut the wait short once every exit handler has had its turn."""
    atexit.register(id, _Deadline())  # Arguments are released after the last handler has run.
