"""`learn_solver`: train a solver from an equation and samples of its inputs alone."""

import hashlib
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.core.progress import Progress, silent
from selfcompose.core.tensors import Field, widened
from selfcompose.equations.checkpoint import Header, Sweeps, Width, save_cycle
from selfcompose.equations.cycle import LearnedCycle
from selfcompose.equations.inputs import Inputs, first_guess, training_inputs
from selfcompose.equations.jacobians import Jacobians
from selfcompose.equations.layout import Layout, layout_of
from selfcompose.equations.lesson import Lesson
from selfcompose.equations.naming import equation_from
from selfcompose.equations.solver import Solver
from selfcompose.equations.system import Residual, System, require_finite
from selfcompose.io.checkpoint import MODEL_FILE
from selfcompose.io.files import PathLike
from selfcompose.training.distributed import ProcessGroup
from selfcompose.training.folder import RunFolder
from selfcompose.training.launch import train
from selfcompose.training.settings import Settings
from selfcompose.training.trainer import Trainer

_DEFAULTS = {
    "depths": (2, 3, 4, 5, 6),
    "precision": "float32",
    "learning_rate": 5e-3,
    "weight_decay": 0.0,
}
"""Set by trial on training samples of the gallery, like the defaults of `SolverSettings`."""
_DEFAULT_MINUTES = 2.0
_TRIAL_TOLERANCE, _TRIAL_DEPTH = 1e-6, 200
"""Of the solve of a held-out sample that ends the training."""


class SolverSettings(Settings):
    width: Width = 32
    sweeps: Sweeps = 4


def learn_solver(
    equation: Residual | str,
    inputs: Sequence[Field] | Field,
    *,
    shape: int | Sequence[int],
    output: PathLike | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    clock: Literal["wall", "processor"] | None = None,
    guess: Field | None = None,
    channel_axis: Literal["first", "last", "none"] | None = None,
    depths: int | Sequence[int] | str | None = None,
    width: int | None = None,
    sweeps: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    device: str = "auto",
    progress: Progress = silent,
) -> Solver:
    """Train a solver for an equation that you write in torch. It needs no solutions.

    The equation may be linear or not, real or complex, and scalar or a system, on a grid of 1 to 3
    axes. Each value of its residual may depend on u at most 4 steps away. A setting that is left
    out takes the default given here, or on resuming, the run's own.

    Args:
        equation: A function `residual(u, *inputs)` that is zero at the solution, or its name like
            "file.py:residual". It gets u shaped (sample, *shape) in double precision, and returns
            a tensor of that shape. If it is complex for a real u, then u is complex.
        inputs: A tuple of its arguments after u. Each is an array with samples along its first
            axis, or one field or number that all samples share. At most 64 samples are used.
        shape: Of one solution: the grid, with an axis of channels for a system.
        output: A folder for the run, which `load` opens. By default nothing is written.
        minutes: The budget of the training; 2 by default.
        epochs: The budget in hundreds of steps, in place of `minutes`.
        clock: Whether minutes are `wall` time, as by default, or `processor` time.
        guess: Where solves start, if zero will not do: a number, one solution or a stack.
        channel_axis: Where `shape` has its channels. By default a first or last axis of at most 4
            is taken as such.
        depths: The number of compositions in each stage; "2-6" by default.
        width: The hidden channels of the cycle's networks; 32 by default.
        sweeps: The smoothing steps on each level, before and after the coarser ones; 4 by default.
            More make fewer but dearer compositions.
        learning_rate: At its peak; 5e-3 by default.
        seed: Of the first weights and the random errors; 0 by default.
        resume: Go on with the run in `output`, or give a finished one greater `depths`.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA when there is one.
        progress: Called with the fraction done and a short status.

    Returns:
        The solver. It is tried on a held-out sample, and a `RuntimeWarning` says if that fails.

    Raises:
        InputError: If the residual has the wrong shape, is not finite or is not local.

    Example:
        ```python
        import torch

        import selfcompose

        def residual(u, a, f):
            return -selfcompose.Grid(u).diffusion(u, a) + u**3 - f

        a = 1 + torch.rand(8, 16, 16)
        solver = selfcompose.learn_solver(residual, (a, 50.0), shape=(16, 16), minutes=0.01)
        solved = solver.solve(1 + torch.rand(40, 40), 20.0, tolerance=1e-8)
        assert solved.solution.shape == (40, 40) and solved.residual <= 1e-8
        ```
    """
    asked = SolverSettings.checked(
        {k: v for k, v in locals().items() if k in SolverSettings.model_fields}
    )
    function, layout = equation_from(equation), layout_of(shape, channel_axis)
    group = ProcessGroup.join(device)
    if resume and output is None:
        raise InputError("resuming needs the run's folder as the output")
    folder = None if output is None else RunFolder(Path(output), resume, SolverSettings)
    settings, deeper = folder.settings(asked) if folder else (asked, [])
    if not (folder and folder.record):
        budget = {} if settings.has_budget else {"minutes": _DEFAULT_MINUTES}
        settings = settings.with_defaults(_DEFAULTS | budget)

    with torch.no_grad():
        listed = inputs if isinstance(inputs, tuple | list) else [inputs]
        given, arguments = training_inputs(function, listed, layout)
        few = slice(0, 3)
        system = System(function, given.rows(few, group.device), layout).real_or_complex(
            len(range(given.count)[few]), group.device
        )
        layout = system.layout
        guesses = first_guess(guess, given, layout)
        start = layout.to_fields(widened(guesses[few].to(group.device))).clone()
        require_finite("the residual", system(start), layout)
        pattern = system.pattern(start)
        system.require_separate(start)
    header = Header(
        layout=layout,
        arguments=arguments,
        pattern=pattern,
        width=settings.width,
        sweeps=settings.sweeps,
    )
    jacobians = Jacobians(function, given, guesses, header, group.device)
    task = Lesson(jacobians, settings.seed, _fingerprint(given, guesses, layout))
    network = header.untrained(settings.seed).to(group.device)

    def save_model(trainer: Trainer[Any]) -> None:
        assert folder is not None
        save_cycle(header, trainer.publishable()[1][-1], folder.path / MODEL_FILE)

    with folder.claimed(group) if folder else nullcontext(), torch.enable_grad():
        trainer = train(
            network,
            task,
            settings,
            group,
            folder=folder,
            deeper=deeper,
            save_model=save_model,
            progress=progress,
        )
        if folder and group.is_main:
            # Imported here because matplotlib is slow to load.
            from selfcompose.training.pictures import draw_history

            draw_history(trainer.record, folder.path)
    network.load_state_dict(trainer.publishable()[1][-1])
    trainer.record.findings["depth"] = _trial_depth(jacobians, network)
    return Solver(function, header, network, trainer.record)


def _trial_depth(jacobians: Jacobians, network: LearnedCycle) -> int | None:
    """Solve a held-out sample, and warn if the learned cycle cannot."""
    row, depth = jacobians.held_out[0], None
    batch, start = jacobians.batch(row, _TRIAL_TOLERANCE, _TRIAL_DEPTH)
    try:
        with torch.no_grad():
            _, depth, _, fell_back = replace(batch, network=network).solve(start)
        if not fell_back:
            return depth
        cause = "its cycle stalled, and the classical one took over; try more minutes"
    except ConvergenceError as error:
        cause = str(error)
    warnings.warn(f"the trained solver failed on sample {row}: {cause}", RuntimeWarning, 3)
    return depth


def _fingerprint(inputs: Inputs, guesses: Tensor, layout: Layout) -> str:
    digest = hashlib.sha256(layout.model_dump_json().encode())
    for value in (*inputs.values, guesses[0]):
        digest.update(torch.as_tensor(value).numpy(force=True).tobytes())
    return digest.hexdigest()
