"""The command line: argument parsing and printing, no logic."""

import sys

import typer

from selfcompose.cli import darcy, data, equations, inversion, learning, paper, ultrasound
from selfcompose.cli.console import as_text
from selfcompose.cli.tuning import keep_freed_memory, tune_process
from selfcompose.core.spelling import command_line_spelling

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
    paper.reproduce,
    equations.learn_solver,
    equations.solve_equation,
    darcy.solve,
    ultrasound.simulate,
    ultrasound.finetune,
    inversion.invert,
    ultrasound.calibrate,
):
    app.command()(command)


def main() -> None:
    tune_process()
    keep_freed_memory()
    try:
        with command_line_spelling():
            app(prog_name="selfcompose")
    except Exception as error:
        from selfcompose.core.errors import SelfComposeError

        # By its name, since some commands do without torch.
        if type(error).__name__ == "OutOfMemoryError":
            sys.exit(
                "error: the GPU ran out of memory; pass --device cpu, or in training a smaller "
                "--batch-size or a greater --accumulate"
            )
        if not isinstance(error, SelfComposeError | OSError | MemoryError):
            raise
        sys.exit(f"error: {as_text(error) or 'out of memory'}")
