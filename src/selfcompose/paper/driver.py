"""`reproduce`: run one of the paper's experiments, and write what it found."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from math import inf, nan
from pathlib import Path
from typing import Any, Literal

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.progress import Progress, silent
from selfcompose.io.files import PathLike, write_text
from selfcompose.io.reading import require_not_an_input
from selfcompose.operators.registry import architecture
from selfcompose.paper import figure2, table1, table2
from selfcompose.paper.protocol import model_of
from selfcompose.paper.published import DARCY_SETS, FREQUENCIES
from selfcompose.paper.scales import SCALES
from selfcompose.paper.study import Study
from selfcompose.training.distributed import ProcessGroup
from selfcompose.training.settings import Settings

EXPERIMENTS = {
    "table1": table1.run,
    "table2": table2.run,
    "figure2": figure2.run,
    "figure4": table2.figure,
}
"""Each takes a `Study` and returns a `Report`, or None in every process but the main one."""

_COLUMNS = (*DARCY_SETS, *FREQUENCIES)
_SETS = [f"{name}{part}" for name in _COLUMNS for part in ("", "-test")]
_SETS_OF = {"table1": DARCY_SETS, "table2": FREQUENCIES, "figure4": FREQUENCIES}
"""The sets that an experiment can run on, if not on all."""

_LEAST = {"seeds": 1, "samples": 1, "resolution": 16}
"""The least value of each count. No wave set can be generated on a smaller grid."""


def reproduce(
    experiment: Literal["table1", "table2", "figure2", "figure4"],
    output: PathLike,
    *,
    scale: Literal["smoke", "laptop", "paper"] = "laptop",
    data: Mapping[str, PathLike] | Sequence[str] = (),
    models: Sequence[str] = (),
    sets: Sequence[str] = (),
    minutes: float | None = None,
    seeds: int | None = None,
    resolution: int | None = None,
    samples: int | None = None,
    rates: Mapping[str, float] | Sequence[str] = (),
    recipe: bool = True,
    all_cores: bool = False,
    device: str = "auto",
    progress: Progress = silent,
) -> dict[str, Any]:
    """Repeat a table or figure of the paper: generate its data, train its models, and report.

    Every model gets the same optimiser, loss, augmentation, input form and budget, and a learning
    rate of its own from a short search on validation samples.

    If it is interrupted, the same call goes on from where it stopped. Trainings with a budget of
    time run in processes of their own, so a script calls this under `if __name__ == "__main__"`.

    Args:
        experiment: `table1` compares models on Darcy flow, and `table2` on ultrasound. `figure2`
            compares Train-and-Unroll with direct training, and `figure4` draws wave fields.
        output: A folder. It gets EXPERIMENT.md, .json and .png, and keeps the data and the runs,
            which experiments share. Runs that it holds from other data or settings are refused.
        scale: `smoke` takes seconds, and only shows that all runs. `laptop` trains each model for
            a few minutes on small grids. `paper` has the paper's sizes, and needs GPUs.
        data: Your own files or folders in the place of generated sets, as `{SET: FILE}` or as
            strings like `SET=FILE`. The sets are `darcy-smooth`, `darcy-rough`,
            `darcy-multiscale`, `300kHz`, `400kHz` and `500kHz`. `SET-test` gives a set's test
            samples; otherwise they are the last of its file.
        models: The names of the only models to train. A figure takes the first. On waves,
            `MODEL-literal` is that model without the scattering form.
        sets: The names of the only sets to train on.
        minutes: The budget of each training, in the place of the scale's.
        seeds: How often to train the models that a verdict compares, or those in `models`.
        resolution: The points a side of the grids, in the place of the scale's.
        samples: The media to train on, in the place of the scale's.
        rates: Learning rates that need no search, as `{MODEL: RATE}` or as strings like
            `MODEL=RATE`. Figure 2's direct training is `MODEL-direct`.
        recipe: Whether to train the paper's models by the paper's recipe too.
        all_cores: On a CPU, give each timed training all cores and count the time on the wall. By
            default they run side by side, one to a core, and count processor time.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA when there is one.
        progress: Called with the fraction of the trainings that is done, and a short status.

    Returns:
        What EXPERIMENT.json holds: the path of the `report`, the `verdicts` on the paper's claims,
        the errors as fractions, the `rates`, and the details of all `runs`. A run that diverged has
        None for an error, and a verdict that is undecided has None for `holds`.

    Example:
        ```python
        import selfcompose

        found = selfcompose.reproduce("table1", "paper", scale="smoke", models=["fno-self"])
        print(found["errors"]["fno-self"], found["report"])
        ```
    """
    name, folder = _choice("experiment", experiment, EXPERIMENTS), Path(output)
    sizes = SCALES[_choice("scale", scale, SCALES)]
    Settings.checked({"minutes": minutes})
    for option, count in {"seeds": seeds, "samples": samples, "resolution": resolution}.items():
        if count is not None and count < _LEAST[option]:
            raise InputError(f"{keyword(option)} must be at least {_LEAST[option]}, not {count}")
    chosen = {_choice("set", given, _SETS_OF.get(name, _COLUMNS)) for given in _listed(sets)}
    files = _files(data)
    for suffix in ("md", "json", "png"):
        require_not_an_input(folder / f"{name}.{suffix}", *files.values())
    study = Study(
        folder=folder,
        scale=replace(
            sizes,
            darcy={key: size.changed(resolution, samples) for key, size in sizes.darcy.items()},
            waves=sizes.waves.changed(resolution, samples),
            seeds=seeds or sizes.seeds,
        ),
        files=files,
        only=list(dict.fromkeys(map(_row, _listed(models)))),
        sets=[column for column in _COLUMNS if column in chosen],
        rates=_rates(rates),
        minutes=minutes,
        recipe=recipe,
        all_cores=all_cores,
        group=ProcessGroup.join(device),
        progress=progress,
    )
    with study.group.claim(folder):
        report = EXPERIMENTS[name](study)
        found: dict[str, Any] = {
            "experiment": name,
            "scale": scale,
            "report": str(folder / f"{name}.md"),
        }
        if report is None:
            return found
        found |= {"verdicts": list(map(asdict, report.verdicts))} | report.figures
        # A run that diverged has an infinite error. JSON has no infinity, so it becomes null.
        found = json.loads(json.dumps(found), parse_constant=lambda _: None)
        write_text(folder / f"{name}.json", json.dumps(found, indent=1) + "\n")
        write_text(folder / f"{name}.md", report.markdown())
    return found


def _row(given: str) -> str:
    """A model's own name, with the suffix of the variant that was asked for."""
    model = model_of(given)
    return architecture(model).name + given.removeprefix(model)


def _rates(rates: Mapping[str, float] | Sequence[str]) -> dict[str, float]:
    """The user's learning rates, by row."""
    given = [f"{k}={v}" for k, v in rates.items()] if isinstance(rates, Mapping) else rates
    found = {}
    for item in _listed(given):
        key, _, number = item.partition("=")
        try:
            rate = float(number)
        except ValueError:
            rate = nan
        if (row := _row(key)) in found or not 0 < rate < inf:
            raise InputError(f"{row} needs exactly one positive rate, as in {row}=0.003")
        found[row] = rate
    return found


def _files(data: Mapping[str, PathLike] | Sequence[str]) -> dict[str, Path]:
    """The user's files, by the name of the set that each stands for."""
    given = [f"{k}={Path(v)}" for k, v in data.items()] if isinstance(data, Mapping) else data
    files = {}
    for item in _listed(given):
        key, _, file = item.partition("=")
        name = _choice("set", key, _SETS)
        if not file or name in files:
            raise InputError(f"{name} needs exactly one file, as in {_giving(name)}")
        files[name] = Path(file)
    for name in files:
        if (training := name.removesuffix("-test")) not in files:
            raise InputError(f"{name} needs training data too, as in {_giving(training)}")
    return files


def _giving(name: str) -> str:
    return keyword("data", [f"{name}=FILE"])


def _listed(items: Sequence[str]) -> Sequence[str]:
    """A lone string is one item, and not a sequence of letters."""
    return [items] if isinstance(items, str) else items


def _choice(what: str, given: str, choices: Iterable[str]) -> str:
    """The choice that `given` names, in either case."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if given.lower() not in by_lower_case:
        raise InputError(f"unknown {what} '{given}'; choose from {', '.join(choices)}")
    return by_lower_case[given.lower()]
