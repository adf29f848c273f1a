"""`load` and `save`, for every kind of model."""

from typing import TYPE_CHECKING, Any

from selfcompose.core.network import Network
from selfcompose.io.checkpoint import find_checkpoint, read_tensors
from selfcompose.io.files import PathLike
from selfcompose.operators.checkpoint import operator_from, save_operator
from selfcompose.operators.operator import Operator

if TYPE_CHECKING:
    from selfcompose.ultrasound.model import WaveModel


def load(
    model: PathLike, *, device: str = "cpu", network: Network[Any, Any] | None = None
) -> Operator | WaveModel:
    """Open a trained model. No code in the file is ever run.

    Args:
        model: A run's folder, a checkpoint, or the name of a shipped model: `darcy-smooth`,
            `darcy-rough`, `darcy-multiscale`, `adaconv-128`, `adaconv-256`, `usct` or `usct-3d`.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA when there is one.
        network: If you trained a network of your own, one of the same shape to put the weights in.

    Returns:
        An `Operator` if the model came from `fit`, or a `WaveModel` if it came from `finetune`.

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
    if header.get("kind") != "waves":
        return operator_from(path, tensors, header, device, network)
    # Imported here because SciPy and numba are slow to load, and operators need neither.
    from selfcompose.ultrasound.checkpoint import wave_model_from

    return wave_model_from(path, tensors, header, device)


def save(model: Operator | WaveModel, path: PathLike) -> None:
    """Write a model as one checkpoint file, which `load` opens.

    Args:
        model: What `fit` or `load` returned.
        path: The file, by custom `NAME.safetensors`. One that exists is replaced.

    Example:
        ```python
        import selfcompose

        selfcompose.save(selfcompose.load("darcy-rough"), "copy.safetensors")
        ```
    """
    if isinstance(model, Operator):
        save_operator(model, path)
    else:
        from selfcompose.ultrasound.checkpoint import save_wave_model

        save_wave_model(model, path)
