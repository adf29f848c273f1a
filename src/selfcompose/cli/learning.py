"""Commands that train and use models."""

import logging
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import selfcompose
from selfcompose.cli.console import (
    AsJson,
    ChannelAxis,
    Depth,
    Device,
    Files,
    GridDims,
    History,
    Inputs,
    ManySources,
    Mask,
    Output,
    Overwrite,
    Points,
    SampleAxis,
    Steps,
    Subsample,
    Target,
    TimeAxis,
    Trajectory,
    given,
    progress_bar,
    report,
)
from selfcompose.cli.tuning import keep_freed_memory

Model = Annotated[str, Argument(help="A run folder, a checkpoint or a shipped name.")]
Tolerance = Annotated[
    float | None, Option(help="Stop each sample once its error bound is within this fraction.")
]
Resample = Annotated[bool, Option("--resample", help="Take another grid to cover the same domain.")]


def train(
    data: Files,
    output: Annotated[Path, Option("--output", "-o", help="The run's folder.")],
    model: Annotated[str | None, Option(help="unet-self by default; see docs/models.md.")] = None,
    inputs: Inputs = None,
    target: Target = None,
    trajectory: Trajectory = None,
    mask: Mask = None,
    points: Points = None,
    latent: Annotated[
        int | None, Option(help="For points, the nodes a side of the backbone's grid.")
    ] = None,
    history: History = None,
    time_axis: TimeAxis = None,
    validation: Annotated[
        Path | None, Option(help="Pairs to choose the best weights on; else some are held out.")
    ] = None,
    test: Annotated[Path | None, Option(help="Pairs to score the saved model on.")] = None,
    depths: Annotated[str | None, Option(help="The stages, like 1-5, 3,4,5 or 4.")] = None,
    minutes: Annotated[float | None, Option(help="The whole budget, in time.")] = None,
    epochs: Annotated[int | None, Option(help="The whole budget, in epochs.")] = None,
    target_error: Annotated[float | None, Option(help="Stop at this validation error.")] = None,
    gradient_depth: Annotated[
        int | None, Option(help="The most compositions with gradients in a step.")
    ] = None,
    loss: Annotated[str | None, Option(help="h1+l2, h1, l2, log-l2, banded-h1 or mse.")] = None,
    symmetry: Annotated[
        str | None, Option(help="Mirror images to train on: auto (default), none, flips or all.")
    ] = None,
    vectors: Annotated[
        list[str] | None, Option(metavar="KEY", help="A field that is a vector, or like u,v.")
    ] = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    dims: GridDims = None,
    channel_axis: ChannelAxis = None,
    sample_axis: SampleAxis = None,
    many_sources: ManySources = None,
    subsample: Subsample = None,
    centring: Annotated[
        str | None, Option(help="nodes or cells: where the values lie, for use on other grids.")
    ] = None,
    periodic: Annotated[
        bool | None, Option("--periodic", help="Opposite sides are neighbours.")
    ] = None,
    start: Annotated[str | None, Option(help="A trained model to fine-tune.")] = None,
    batch_size: Annotated[int | None, Option(help="Over all processes; by the grid.")] = None,
    accumulate: Annotated[int | None, Option(help="Take a batch in so many parts.")] = None,
    precision: Annotated[str | None, Option(help="auto (default), float32 or bfloat16.")] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log there.")] = False,
    config: Annotated[Path | None, Option(help="A TOML file of settings.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run, or deepen it.")] = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Train a model by Train-and-Unroll."""
    options = given(locals())
    from selfcompose.operators.settings import with_config

    # A config file holds settings, and these are not.
    own = ("data", "output", "validation", "test", "resume", "device", "tensorboard")
    call = {key: options.pop(key) for key in own if key in options}
    settings = with_config(options.pop("config", None), options)
    # Kept memory fragments, which would undo what recomputing saves.
    keep_freed_memory(not settings.get("recompute"))
    with progress_bar("training") as progress:
        result = selfcompose.fit(**call, **settings, progress=progress)
    pictures = ", ".join(map(str, sorted([*output.glob("*.png"), *output.glob("*.gif")])))
    report(
        result.summary() | {"data": result.model.layout.describe(), "pictures": pictures}, as_json
    )


def evaluate(
    model: Model,
    data: Files,
    depth: Depth = None,
    tolerance: Tolerance = None,
    steps: Steps = None,
    resample: Resample = False,
    inputs: Inputs = None,
    target: Target = None,
    trajectory: Trajectory = None,
    mask: Mask = None,
    points: Points = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Measure a model's relative errors on pairs."""
    options = given(locals())
    with progress_bar("evaluating") as progress:
        scores = selfcompose.evaluate(**options, progress=progress)
    report(asdict(scores), as_json)


def predict(
    model: Model,
    data: Files,
    output: Output,
    depth: Depth = None,
    tolerance: Tolerance = None,
    steps: Steps = None,
    resample: Resample = False,
    extrapolate: Annotated[
        bool, Option("--extrapolate", help="Accept inputs far outside the training data's range.")
    ] = False,
    inputs: Inputs = None,
    trajectory: Trajectory = None,
    mask: Mask = None,
    points: Points = None,
    at: Annotated[
        Path | None, Option(help="A file of other positions to predict at, or mesh files.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Write a model's predictions, in the layout of its training target."""
    options = given(locals())
    from selfcompose.operators.prediction import predicted

    with progress_bar("predicting") as progress:
        _, bounds, depths = predicted(**options, progress=progress)
    figures = {
        "output": str(output),
        "depth": depths.max().item(),
        "mean_depth": depths.double().mean().item(),
    }
    if bounds is not None and bounds.isfinite().all():
        figures["median_error_bound"] = bounds.median().item()
        figures["worst_error_bound"] = bounds.max().item()
    report(figures, as_json)


def export(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", help="A .pt2 or .onnx file.")],
    depth: Depth = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a model as a program that runs without selfcompose, normalisation included."""
    # The exporter's remarks are about its own insides, and the result is checked anyway.
    logging.getLogger("torch.onnx._internal.exporter._registration").disabled = True
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        figures = selfcompose.export(model, output, depth=depth, overwrite=overwrite)
    report({"output": str(output)} | figures, as_json)
