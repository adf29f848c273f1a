"""Commands on ultrasound waves."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import selfcompose
from selfcompose.cli.console import (
    AsJson,
    Depth,
    Device,
    Dims,
    Key,
    Output,
    Overwrite,
    Spacing,
    given,
    progress_bar,
    report,
)

Speeds = Annotated[Path, Argument(help="A map of sound speed in m/s, or a stack of them.")]
Background = Annotated[
    str | None, Option(help="The speed outside the map, in m/s; by default, that of its border.")
]
WaveModel = Annotated[str | None, Option(help="A run of finetune, a checkpoint, or untrained.")]


def simulate(
    speed: Speeds,
    output: Output,
    spacing: Spacing,
    frequency: Annotated[list[str] | None, Option(help="Like 500kHz; repeat for several.")] = None,
    traces: Annotated[
        bool, Option("--traces", help="Record a pulse against time, in place of frequencies.")
    ] = False,
    pulse: Annotated[str | None, Option(help="The pulse's centre frequency, like 500kHz.")] = None,
    duration: Annotated[str | None, Option(help="The traces' length, like 200us.")] = None,
    ring: Annotated[int | None, Option(help="Elements on a ring; 256 by default.")] = None,
    radius: Annotated[str | None, Option(help="The ring's; 110.6mm by default.")] = None,
    elements: Annotated[Path | None, Option(help="Rows of coordinates in metres.")] = None,
    sources: Annotated[str | None, Option(help="Elements that send, like 0,64; else all.")] = None,
    background: Background = None,
    attenuation: Annotated[Path | None, Option(help="A map in dB/(cm MHz).")] = None,
    density: Annotated[Path | None, Option(help="A map of mass density, in any unit.")] = None,
    fields: Annotated[bool, Option("--fields", help="Also write the whole fields.")] = False,
    tolerance: Annotated[
        float | None, Option(help="On the relative error; 1e-3 by default.")
    ] = None,
    depth: Depth = None,
    method: Annotated[
        str | None,
        Option(
            help="auto (default; the faster of sweeps and factorisation), learned or reference."
        ),
    ] = None,
    model: WaveModel = None,
    boundary: Annotated[str | None, Option(help="open (default) or impedance.")] = None,
    dims: Dims = None,
    key: Key = None,
    snr: Annotated[float | None, Option(help="Add noise to the data, this many dB down.")] = None,
    random_amplitudes: Annotated[
        bool, Option("--random-amplitudes", help="Give each source an unknown amplitude.")
    ] = False,
    seed: Annotated[int | None, Option(help="Of the noise and the amplitudes.")] = None,
    picture: Annotated[
        Path | None, Option(help="Draw the speed and the first source's waves.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Simulate what an array of ultrasound elements records."""
    options = given(locals())
    with progress_bar("simulating") as progress:
        result = selfcompose.simulate(**options, progress=progress)
    report({"output": str(output)} | result.summary(), as_json)


def finetune(
    speed: Speeds,
    output: Annotated[Path, Option("--output", "-o", help="The run's folder.")],
    spacing: Spacing,
    frequency: Annotated[
        list[str] | None, Option(help="Repeat for a range; 250kHz to 650kHz by default.")
    ] = None,
    background: Background = None,
    model: WaveModel = None,
    depths: Annotated[str | None, Option(help="The stages; 1-3 by default.")] = None,
    minutes: Annotated[float | None, Option(help="The whole budget; 5 by default.")] = None,
    epochs: Annotated[int | None, Option(help="The whole budget, in hundreds of steps.")] = None,
    learning_rate: Annotated[float | None, Option(help="3e-3 by default.")] = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    dims: Dims = None,
    key: Key = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run.")] = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Tune the wave model to your own media. It needs no fields."""
    options = given(locals())
    with progress_bar("training") as progress:
        record = selfcompose.finetune(**options, progress=progress)
    before = {record.stages[0].depth: record.untrained_error}
    figures = {"error_before": before, "error_by_depth": record.errors}
    maps = {"read_as": record.read_as, "background": record.background}
    report({"output": str(output)} | maps | {"steps": record.now.step} | figures, as_json)


def calibrate(
    speed: Speeds,
    fields: Annotated[list[Path], Argument(help="The first map's fields, one for each source.")],
    output: Output,
    spacing: Spacing,
    frequency: Annotated[str, Option(help="Like 500kHz.")],
    background: Background = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Find the conventions of downloaded wave fields, and write their fields in water."""
    summary = selfcompose.calibrate(**given(locals())).summary()
    if not as_json:
        # Many Windows consoles have no Greek letters. JSON escapes them by itself.
        summary["time_convention"] = summary["time_convention"].replace("ω", " omega ")
    report({"output": str(output)} | summary, as_json)
