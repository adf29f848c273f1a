"""The command line: argument parsing and printing, no logic."""

import atexit
import gc
import sys

import typer

from selfcompose.cli import data, learning, physics
from selfcompose.cli.console import as_text

app = typer.Typer(
    help="Self-composing neural operators: one block, applied again and again.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    data.inspect,
    data.generate,
    learning.train,
    learning.evaluate,
    learning.predict,
    learning.export,
    learning.reproduce,
    physics.solve,
    physics.simulate,
    physics.finetune,
    physics.invert,
    physics.calibrate,
):
    app.command()(command)


def main() -> None:
    # Collecting among torch's objects, on the way in and out, would take a third of a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="selfcompose")
    except Exception as error:
        from selfcompose.core.errors import SelfComposeError

        if not isinstance(error, SelfComposeError | OSError | MemoryError):
            raise
        sys.exit(f"error: {as_text(error) or 'out of memory'}")
