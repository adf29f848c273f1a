"""`reproduce`: run an experiment and write what it found."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from selfcompose.core.errors import InputError
from selfcompose.core.progress import Progress, silent
from selfcompose.io.files import PathLike, write_text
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


def reproduce(
    experiment: str,
    output: PathLike,
    *,
    scale: str = "laptop",
    data: Sequence[str] = (),
    models: Sequence[str] = (),
    minutes: float | None = None,
    seeds: int | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> dict[str, Any]:
    """Writes EXPERIMENT.md, .json and .png, and returns the JSON. `data` are like `SET=FILE`.

    Budgets of time start processes, so a script calls this under `if __name__ == "__main__"`.
    """
    name, folder = _choice("experiment", experiment, EXPERIMENTS), Path(output)
    size = SCALES[_choice("scale", scale, SCALES)]
    Settings.checked({"minutes": minutes})
    if seeds is not None and seeds < 1:
        raise InputError(f"seeds must be at least 1, not {seeds}")
    sets = dict.fromkeys(
        f"{s}{part}" for s in (*DARCY_SETS, *FREQUENCIES) for part in ("", "-test")
    )
    pairs = (item.partition("=") for item in data)
    study = Study(
        folder,
        replace(size, seeds=seeds or size.seeds),
        {_choice("set", key, sets): Path(file) for key, _, file in pairs},
        list(dict.fromkeys(architecture(model).name for model in models)),
        minutes,
        ProcessGroup.join(device),
        progress,
    )
    if lone := next(
        (key for key in study.files if key.removesuffix("-test") not in study.files), None
    ):
        raise InputError(
            f"{lone} needs training data too: --data {lone.removesuffix('-test')}=FILE"
        )
    with study.group.claim(folder):
        report = EXPERIMENTS[name](study)
        figures = {"experiment": name, "scale": scale, "report": str(folder / f"{name}.md")}
        if report is None:
            return figures
        found = figures | {"verdicts": list(map(asdict, report.verdicts))} | report.figures
        # JSON has no infinity, which is the error of a run that diverged.
        found = json.loads(json.dumps(found), parse_constant=lambda _: None)
        write_text(folder / f"{name}.json", json.dumps(found, indent=1) + "\n")
        write_text(folder / f"{name}.md", report.markdown())
    return found


def _choice(what: str, given: str, choices: Mapping[str, Any]) -> str:
    found = next((choice for choice in choices if choice.lower() == given.lower()), None)
    if found is None:
        raise InputError(f"unknown {what} '{given}'; choose from {', '.join(choices)}")
    return found
