"""The ``ujax`` command, which runs a method on a table. It needs the ``cli`` extra."""

from ujax.cli import process
from ujax.core.extras import needs


def main(args: list[str] | None = None) -> None:
    """Run the command line. Given ``args`` in its place, the process's settings are left alone."""
    if args is None:
        process.take_over()
    with process.plain_errors():
        with needs("cli"):
            import matplotlib  # noqa: F401  Or else its own extra would be named, and later.
            import polars  # noqa: F401
            import tyro

        from ujax.cli.flags import Command
        from ujax.cli.steps import run

        command = tyro.cli(Command, prog="ujax", args=args, config=[tyro.conf.DisallowNone])
        run(command, command.method, command.out, command.seed, command.settings)
