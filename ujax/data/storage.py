"""Where data files are kept, and how missing ones get there."""

import os
from collections.abc import Mapping
from pathlib import Path

from ujax.core.extras import needs


def folder() -> Path:
    """The folder that ``UJAX_DATA`` names, or else ``~/.cache/ujax``."""
    return Path(os.environ.get("UJAX_DATA") or "~/.cache/ujax").expanduser()


def fetch(name: str, url: str, checksums: Mapping[str, str]) -> list[Path]:
    """The paths of a data set's files in ``folder() / name``, downloading those that are missing.

    ``checksums`` maps each file's name under ``url`` to its hash, as in ``"md5:..."``.
    """
    target = folder() / name
    missing = [file for file in checksums if not (target / file).is_file()]
    try:
        for file in missing:
            with needs("data"):
                import pooch

            pooch.retrieve(f"{url.rstrip('/')}/{file}", checksums[file], file, target)
    except (ImportError, OSError, ValueError) as error:
        files = "".join(f"\n  {file}" for file in missing if not (target / file).is_file())
        raise FileNotFoundError(
            f"Could not download {name}. Get these files from {url} and put them in {target}, "
            f"or set UJAX_DATA to a folder that has them under {name}/:{files}\nCause: {error}"
        ) from error
    return [target / file for file in checksums]
