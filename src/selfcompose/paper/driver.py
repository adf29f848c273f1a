"""`reproduce`: run one of the paper's experiments, and write what it found."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.progress import Progress, silent
from selfcompose.io.files import PathLike, write_text
from selfcompose.io.reading import require_not_an_input
from selfcompose.operators.registry import architecture
from selfcompose.paper import figure2, table1, table2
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

_SETS = [f"{name}{part}" for name in (*DARCY_SETS, *FREQUENCIES) for part in ("", "-test")]


def reproduce(
    experiment: Literal["table1", "table2", "figure2", "figure4"],
    output: PathLike,
    *,
    scale: Literal["smoke", "laptop", "paper"] = "laptop",
    data: Mapping[str, PathLike] | Sequence[str] = (),
    models: Sequence[str] = (),
    minutes: float | None = None,
    seeds: int | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> dict[str, Any]:
    """Repeat a table or figure of the paper: generate its data, train its models, and report.

    If it is interrupted, the same call goes on from where it stopped. Trainings with a budget of
    time run in processes of their own, so a script calls this under `if __name__ == "__main__"`.

    Args:
        experiment: `table1` compares models on Darcy flow, and `table2` on ultrasound. `figure2`
            compares Train-and-Unroll with direct training, and `figure4` draws wave fields.
        output: A folder. It gets EXPERIMENT.md, .json and .png, and keeps the data and the runs,
            which experiments share. Runs that it holds from other data or settings are refused.
        scale: `smoke` takes seconds, and only shows that all runs. `laptop` trains each model for
            about a minute on small grids. `paper` has the paper's sizes, and needs GPUs.
        data: Your own files or folders in the place of generated sets, as `{SET: FILE}` or as
            strings like `SET=FILE`. The sets are `darcy-smooth`, `darcy-rough`,
            `darcy-multiscale`, `300kHz`, `400kHz` and `500kHz`. `SET-test` gives a set's test
            samples; otherwise they are the last of its file.
        models: The names of the only models to train. A figure takes the first.
        minutes: The budget of each training, in the place of the scale's.
        seeds: How often to train the models whose errors lie close together.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA when there is one.
        progress: Called with the fraction of the trainings that is done, and a short status.

    Returns:
        What EXPERIMENT.json holds: the path of the `report`, the `verdicts` on the paper's claims,
        the errors as fractions, and the details of all `runs`. A run that diverged has None.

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
    if seeds is not None and seeds < 1:
        raise InputError(f"{keyword('seeds')} must be at least 1, not {seeds}")
    files = _files(data)
    for suffix in ("md", "json", "png"):
        require_not_an_input(folder / f"{name}.{suffix}", *files.values())
    names = [architecture(model).name for model in _listed(models)]
    study = Study(
        folder,
        replace(sizes, seeds=seeds or sizes.seeds),
        files,
        list(dict.fromkeys(names)),
        minutes,
        ProcessGroup.join(device),
        progress,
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
