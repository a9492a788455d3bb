"""Let an experiment run its rule on a user's table, as the ujax command does."""

from dataclasses import dataclass, fields
from typing import Any

import _common
from ujax.cli import steps
from ujax.cli.flags import TableFlags, flag


@dataclass(kw_only=True)
class Options(TableFlags, _common.Options):
    @property
    def own_data(self) -> bool:
        """Whether to run on the user's table."""
        for field in fields(TableFlags):
            if self.data is None and getattr(self, field.name) != field.default:
                raise ValueError(f"{flag(field.name)} needs --data FILE.")
        return self.data is not None


def run(options: Options, method: str, **settings: Any) -> None:
    given = {name: value for name, value in settings.items() if value is not None}
    steps.run(options, method, options.out, options.seed, given)
