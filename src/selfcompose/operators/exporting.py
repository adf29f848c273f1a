"""`export`: a model as a program that runs without selfcompose."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from selfcompose.core.errors import InputError, SelfComposeError, needing_extra
from selfcompose.io.files import PathLike, atomic, require_new
from selfcompose.operators.baselines.afno import FourierMixer
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.layout import Field
from selfcompose.operators.layers.spectral import SpectralConvolution
from selfcompose.operators.operator import Operator

_TOLERANCE = 1e-3
"""Of the output's spread. Rounding stays far below it, and a mistranslation does not."""

Inputs = tuple[Tensor, ...]
Loaded = Callable[..., Tensor]
"""A written file, opened again."""


class _Program(nn.Module):
    """With `as_pairs`, complex values have a last axis of their two parts, as ONNX has none."""

    def __init__(self, model: Operator, depth: int, as_pairs: bool) -> None:
        super().__init__()
        network = deepcopy(model.network(depth)).cpu().requires_grad_(False)
        self.model = Operator(model.layout, model.architecture, [network], [[depth]], depth)
        self.as_pairs = as_pairs

    def forward(self, *inputs: Tensor) -> Tensor:
        if not self.as_pairs:
            solution: Tensor = self.model(*inputs)
            return solution
        fields = self.model.layout.inputs
        pairs = zip(fields, inputs, strict=True)
        solution = self.model(*(torch.view_as_complex(x) if f.is_complex else x for f, x in pairs))
        return torch.view_as_real(solution) if solution.is_complex() else solution

    def example(self, samples: int, sources: int) -> Inputs:
        """Random inputs with the training data's mean and spread."""
        layout, codec = self.model.layout, self.model.codec
        units, inputs, channel = self.model.network(self.model.depth).units, [], 0
        for field in layout.inputs:
            is_source = codec.has_source and field is layout.inputs[-1]
            affine = units.source if is_source else units.coefficient
            first = 0 if is_source else channel
            shift, scale = (
                x.flatten()[first % x.numel()].item() for x in (affine.shift, affine.scale)
            )
            shape = (*(samples, sources)[: layout.lead_axes(field)], *field.shape(layout.grid))
            values = shift + scale * torch.randn(shape, dtype=_dtype(field))
            inputs.append(
                torch.view_as_real(values) if field.is_complex and self.as_pairs else values
            )
            channel += field.channels * (1 + field.is_complex)
        return tuple(inputs)


def _dtype(field: Field) -> torch.dtype:
    real = torch.float64 if field.is_double else torch.float32
    return real.to_complex() if field.is_complex else real


def export(
    model: Operator | PathLike,
    output: PathLike,
    *,
    depth: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes .pt2 for torch.export, or .onnx, once the file has matched the model on new inputs.

    The program takes any number of samples and sources, in physical units. Returns its signature.
    """
    path, model = Path(output), load_operator(model, "cpu")
    depth, is_onnx = model.depth if depth is None else depth, path.suffix.lower() == ".onnx"
    if not is_onnx and path.suffix.lower() != ".pt2":
        raise InputError(f"{path}: name a .pt2 file for torch.export, or an .onnx file")
    if model.codec.knows_equation:
        raise InputError(
            "this model is a solver, whose steps depend on its input, so it has no fixed program; "
            "export a general model, such as unet-self"
        )
    require_new(path, overwrite)
    program, layout = _Program(model, depth, is_onnx).eval(), model.layout
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        traced, checked = program.example(2, 3), program.example(3, 2)
    free = (torch.export.Dim("samples"), torch.export.Dim("sources"))
    shapes = (tuple(dict(enumerate(free[: layout.lead_axes(f)])) for f in layout.inputs),)
    with atomic(path) as scratch:
        written = (_write_onnx if is_onnx else _write_torch)(program, traced, shapes, scratch)
        found, expected = written(*checked), program(*checked)
        error = (found - expected).abs().max().item() / (expected.std().item() or 1)
        if not error < _TOLERANCE:
            raise SelfComposeError(f"the exported program differs from the model by {error:.2g}")
    keys = (field.key for field in layout.inputs)
    return {
        "depth": depth,
        "inputs": {
            key: _signature(x, layout.lead_axes(f))
            for key, x, f in zip(keys, checked, layout.inputs, strict=True)
        },
        "result": _signature(expected, layout.lead_axes(layout.targets[0])),
        "difference": error,
    }


def _signature(values: Tensor, lead: int) -> str:
    axes = ", ".join(map(str, (*("samples", "sources")[:lead], *values.shape[lead:])))
    return f"{str(values.dtype).removeprefix('torch.')} ({axes})"


def _write_torch(program: _Program, example: Inputs, shapes: Any, path: Path) -> Loaded:
    exported = torch.export.export(program, example, dynamic_shapes=shapes)
    with path.open("w+b") as file:
        torch.export.save(exported, file)
        file.seek(0)
        return torch.export.load(file).module()


def _write_onnx(program: _Program, example: Inputs, shapes: Any, path: Path) -> Loaded:
    with needing_extra("onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401
    if any(isinstance(layer, SpectralConvolution | FourierMixer) for layer in program.modules()):
        raise InputError("a model with Fourier layers cannot go to ONNX; export it to .pt2")
    names = [field.key for field in program.model.layout.inputs]
    torch.onnx.export(
        program,
        example,
        path,
        input_names=names,
        output_names=[program.model.layout.targets[0].key],
        dynamic_shapes=shapes,
        external_data=False,
        verbose=False,
    )
    session = onnxruntime.InferenceSession(path)
    return lambda *given: torch.from_numpy(
        session.run(None, {name: x.numpy() for name, x in zip(names, given, strict=True)})[0]
    )
