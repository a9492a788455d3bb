"""What the experiment scripts share: flags, and where results go."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

import jax
import numpy as np

from ujax import plot
from ujax.cli import process
from ujax.core.extras import needs

with needs("experiments"):
    import matplotlib.pyplot as plt
    import tyro
    from matplotlib.figure import Figure


@dataclass(kw_only=True)
class Options:
    quick: bool = False
    """Run a small version, in a few seconds."""
    seed: int = 0
    """Seeds the data and the starts."""
    out: Path = Path("results")
    """The folder for pictures and numbers."""

    def write(self, name: str, picture: Figure | None = None, numbers: Any = None) -> None:
        """Write NAME.png and NAME.json."""
        self.out.mkdir(parents=True, exist_ok=True)
        if picture is not None:
            plot.save(picture, self.out / f"{name}.png")
            print(f"wrote {self.out / name}.png")
        if numbers is not None:
            text = json.dumps(numbers, indent=1, default=lambda array: np.asarray(array).tolist())
            (self.out / f"{name}.json").write_text(text + "\n", encoding="utf-8")
            print(f"wrote {self.out / name}.json")


def run(main: Callable[[Any], None], args: list[str] | None = None) -> None:
    """Call ``main(options)`` with the command line, read by the type of that argument.

    Given ``args`` in its place, the process's own settings are left alone.
    """
    if args is None:
        process.take_over()
    options = tyro.cli(
        get_type_hints(main)["options"], description=main.__globals__["__doc__"], args=args
    )
    with process.plain_errors(), plt.rc_context(plot.STYLE):
        main(options)


def blobs(key: jax.Array, centres: Any, rows: Any, spread: Any = 1.0) -> tuple[Any, Any]:
    """Round Gaussian clusters and their labels. ``rows`` and ``spread`` may differ by cluster."""
    centres = np.asarray(centres, np.float32)
    labels = np.repeat(np.arange(len(centres)), rows)
    noise = np.asarray(jax.random.normal(key, (len(labels), centres.shape[1])))
    spread = np.broadcast_to(np.float32(spread), len(centres))
    return centres[labels] + spread[labels, None] * noise, labels
