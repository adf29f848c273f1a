"""`load` and `save`, for every kind of model."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from torch import Tensor

from selfcompose.core.devices import pick_device
from selfcompose.core.errors import InputError
from selfcompose.core.network import Network
from selfcompose.io.checkpoint import find_checkpoint, read_tensors
from selfcompose.io.files import PathLike
from selfcompose.operators.checkpoint import operator_from, save_operator
from selfcompose.operators.operator import Operator

if TYPE_CHECKING:
    from selfcompose.equations.solver import Solver
    from selfcompose.ultrasound.model import WaveModel


@overload
def load(
    model: PathLike, *, device: str = "cpu", network: Network[Any, Any] | None = None
) -> Operator | WaveModel: ...
@overload
def load(
    model: PathLike, *, device: str = "cpu", equation: Callable[..., Tensor] | str
) -> Solver: ...
def load(
    model: PathLike,
    *,
    device: str = "cpu",
    network: Network[Any, Any] | None = None,
    equation: Callable[..., Tensor] | str | None = None,
) -> Operator | WaveModel | Solver:
    """Open a trained model. No code in the file is ever run.

    Args:
        model: A run's folder, a checkpoint, or the name of a shipped model: `darcy-smooth`,
            `darcy-rough`, `darcy-multiscale`, `adaconv-128`, `adaconv-256`, `usct` or `usct-3d`.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA when there is one.
        network: If you trained a network of your own, one of the same shape to put the weights in.
        equation: For a run of `learn_solver`, its residual function, or a name like
            "file.py:residual". A checkpoint holds no code.

    Returns:
        An `Operator` if the model came from `fit`, a `WaveModel` if it came from `finetune`, or a
        `Solver` if it came from `learn_solver`.

    Example:
        ```python
        import numpy as np

        import selfcompose

        model = selfcompose.load("darcy-rough")
        pressure = model(np.full((256, 256), 2.0))
        ```
    """
    path = find_checkpoint(model)
    tensors, header = read_tensors(path)
    if header.get("kind") == "equation":
        return _solver_from(path, tensors, header, device, equation)
    if equation is not None:
        raise InputError(f"{path}: is not a solver from learn_solver, and so takes no equation")
    if header.get("kind") != "waves":
        return operator_from(path, tensors, header, device, network)
    # Imported here because SciPy and numba are slow to load, and operators need neither.
    from selfcompose.ultrasound.checkpoint import wave_model_from

    return wave_model_from(path, tensors, header, device)


def _solver_from(
    path: Path,
    tensors: dict[str, Tensor],
    fields: dict[str, Any],
    device: str,
    equation: Callable[..., Tensor] | str | None,
) -> Solver:
    from selfcompose.equations.checkpoint import cycle_from
    from selfcompose.equations.naming import equation_from
    from selfcompose.equations.solver import Solver

    if equation is None:
        raise InputError(
            f"{path}: is a solver, whose equation is not stored; open it with "
            "load(path, equation=...)"
        )
    header, network = cycle_from(path, tensors, fields)
    return Solver(equation_from(equation), header, network.to(pick_device(device)))


def save(model: Operator | WaveModel | Solver, path: PathLike) -> None:
    """Write a model as one checkpoint file, which `load` opens.

    Args:
        model: What `fit`, `learn_solver` or `load` returned.
        path: The file, by custom `NAME.safetensors`. One that exists is replaced.

    Example:
        ```python
        import selfcompose

        selfcompose.save(selfcompose.load("darcy-rough"), "copy.safetensors")
        ```
    """
    if isinstance(model, Operator):
        save_operator(model, path)
        return
    from selfcompose.equations.checkpoint import save_cycle
    from selfcompose.equations.solver import Solver
    from selfcompose.ultrasound.checkpoint import save_wave_model

    if isinstance(model, Solver):
        save_cycle(model.header, model.network.state_dict(), path)
    else:
        save_wave_model(model, path)
