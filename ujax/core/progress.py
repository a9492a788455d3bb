"""A progress bar that costs nothing until it shows."""

import time
from typing import Any, Self

_DELAY_SECONDS = 2


class Bar:
    """It shows if ``wanted``. For None it shows on a terminal, after two seconds."""

    def __init__(self, wanted: bool | None, total: int, unit: str):
        self._options = {"total": total, "unit": unit, "disable": None if wanted is None else False}
        delay = _DELAY_SECONDS if wanted is None else 0 if wanted else float("inf")
        self._due = time.perf_counter() + delay
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def reach(self, done: int, loss: Any = None) -> None:
        """Show that so much is ``done``."""
        if self._bar is None and time.perf_counter() >= self._due:
            from tqdm.auto import tqdm

            self._bar = tqdm(initial=done, **self._options)
        if self._bar is not None:
            if loss is not None:
                self._bar.set_postfix(loss=f"{loss.mean():.5g}", refresh=False)
            self._bar.update(done - self._bar.n)
