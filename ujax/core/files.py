"""Write a file so that a reader sees the old one or the new one, and never a part."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of ``path`` if the block ends well.

    ``~`` is the home folder, a symbolic link is followed, and an old file's mode is kept.
    """
    path = Path(path).expanduser()
    if path.exists() and not path.is_file():  # A pipe or a device. A folder raises here.
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}")
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    try:
        # A private file's new content is private from its first byte.
        partial.touch(0o666 if mode is None else 0o600, exist_ok=False)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
