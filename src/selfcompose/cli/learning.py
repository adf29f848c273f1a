"""Commands that train and use models."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import selfcompose
from selfcompose.cli.console import (
    AsJson,
    Depth,
    Device,
    Output,
    Overwrite,
    given,
    progress_bar,
    report,
)

Files = Annotated[list[Path], Argument(help="Files, folders or patterns.")]
Model = Annotated[str, Argument(help="A run folder, a checkpoint or a shipped name.")]
Inputs = Annotated[
    list[str] | None, Option("--input", metavar="KEY", help="An input's key; repeat for several.")
]
Target = Annotated[str | None, Option(metavar="KEY", help="The target's key.")]


def train(
    data: Files,
    output: Annotated[Path, Option("--output", "-o", help="The run's folder.")],
    model: Annotated[str | None, Option(help="mgno-self by default; see docs/models.md.")] = None,
    inputs: Inputs = None,
    target: Target = None,
    test: Annotated[Path | None, Option(help="Pairs to score the saved model on.")] = None,
    depths: Annotated[str | None, Option(help="The stages, like 1-5, 3,4,5 or 4.")] = None,
    minutes: Annotated[float | None, Option(help="The whole budget, in time.")] = None,
    epochs: Annotated[int | None, Option(help="The whole budget, in epochs.")] = None,
    target_error: Annotated[float | None, Option(help="Stop at this validation error.")] = None,
    loss: Annotated[str | None, Option(help="h1 (default), l2 or mse.")] = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    dims: Annotated[int | None, Option(help="The grid's number of axes.")] = None,
    channel_axis: Annotated[str | None, Option(help="first or last.")] = None,
    sample_axis: Annotated[str | None, Option(help="first or last.")] = None,
    many_sources: Annotated[
        bool | None, Option(help="Whether the second axis of source and target counts sources.")
    ] = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run, or deepen it.")] = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Train a model by Train-and-Unroll."""
    options = given(locals())
    from selfcompose.training.settings import with_config

    own = ("data", "output", "test", "resume", "device")
    call = {key: options.pop(key) for key in own if key in options}
    settings: dict[str, Any] = {"model": None} | with_config(options.pop("config", None), options)
    with progress_bar("training") as progress:
        result = selfcompose.fit(**call, **settings, progress=progress)
    pictures = ", ".join(map(str, sorted(output.glob("*.png"))))
    report(
        result.summary() | {"data": result.model.layout.describe(), "pictures": pictures}, as_json
    )


def evaluate(
    model: Model,
    data: Files,
    depth: Depth = None,
    inputs: Inputs = None,
    target: Target = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Measure a model's relative errors on pairs."""
    from selfcompose.checkpoint import load_operator

    opened = load_operator(model, device)
    with progress_bar("evaluating") as progress:
        scores = selfcompose.evaluate(
            opened, data, depth=depth, inputs=inputs or (), target=target, progress=progress
        )
    report(asdict(scores), as_json)


def predict(
    model: Model,
    data: Files,
    output: Output,
    depth: Depth = None,
    inputs: Inputs = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Write a model's predictions, in the layout of its training target."""
    from selfcompose.checkpoint import load_operator

    opened = load_operator(model, device)
    with progress_bar("predicting") as progress:
        selfcompose.predict(
            opened,
            data,
            output,
            depth=depth,
            inputs=inputs or (),
            overwrite=overwrite,
            progress=progress,
        )
    report({"output": str(output), "depth": depth or opened.depth}, as_json)
