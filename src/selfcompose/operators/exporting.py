"""`export`: a model as a program that runs without selfcompose."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from selfcompose.core.errors import InputError, SelfComposeError, needing_extra
from selfcompose.core.tensors import to_tensor
from selfcompose.io.files import PathLike, atomic, require_new
from selfcompose.io.reading import require_not_an_input
from selfcompose.operators.baselines.afno import FourierMixer
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.geometry import Region
from selfcompose.operators.data.layout import Field
from selfcompose.operators.layers.spectral import SpectralConvolution
from selfcompose.operators.operator import Operator

_TOLERANCE = 1e-3
"""How far a written program may differ from the model, relative to the spread of its results.

Rounding stays far below this, and a mistranslated operation does not.
"""

type Tensors = tuple[Tensor, ...]
type Loaded = Callable[..., Tensor | Tensors]
"""A written file, opened again."""


class _Program(nn.Module):
    """A model at one depth, which returns a tensor, or a tuple if it has several targets.

    With `as_pairs`, complex values have a last axis of their two parts, since ONNX has none.
    """

    fixed: Tensor | None

    def __init__(self, model: Operator, depth: int, as_pairs: bool) -> None:
        super().__init__()
        network = deepcopy(model.network(depth)).cpu().requires_grad_(False)
        self.model = Operator(model.layout, model.architecture, [network], [[depth]], depth)
        self.as_pairs, geometry = as_pairs, model.layout.geometry
        fixed = geometry and geometry.fixed
        self.fields = model.layout.data_inputs if fixed else model.layout.inputs
        """The program's inputs. A geometry that all training samples shared is built in."""
        self.register_buffer("fixed", to_tensor(fixed.read()) if fixed else None)

    def forward(self, *given: Tensor) -> Tensor | Tensors:
        codec, pairs = self.model.codec, zip(self.fields, given, strict=True)
        inputs = [
            torch.view_as_complex(x) if f.is_complex and self.as_pairs else x for f, x in pairs
        ]
        inputs += [] if self.fixed is None else [self.fixed]
        coefficient, source = codec.inputs(inputs)
        network, depth = self.model.network(self.model.depth), self.model.depth
        solution = network(coefficient.values, source and source.values, depth=depth)
        results = codec.unpack(solution, source or coefficient)
        if self.as_pairs:
            results = [torch.view_as_real(u) if u.is_complex() else u for u in results]
        return results[0] if len(results) == 1 else tuple(results)

    def example(self, samples: int, sources: int, points: int) -> Tensors:
        """Random inputs with the training data's mean and spread."""
        layout, codec = self.model.layout, self.model.codec
        units, inputs = self.model.network(self.model.depth).units, []
        grid = (points,) if self.takes_any_points else layout.grid
        for field, channels in zip(self.fields, codec.input_channels, strict=False):
            is_source = codec.has_source and field is layout.inputs[-1]
            affine = units.source if is_source else units.coefficient
            first = 0 if is_source else channels[0]
            shift, scale = (
                x.flatten()[first % x.numel()].item() for x in (affine.shift, affine.scale)
            )
            shape = (*(samples, sources)[: layout.lead_axes(field)], *field.shape(grid))
            dtype = getattr(torch, field.dtype.name)
            values = shift + scale * torch.randn(shape, dtype=dtype)
            if layout.geometry and field is layout.inputs[-1]:
                values = _random_geometry(layout.region, shape).to(dtype)
            inputs.append(
                torch.view_as_real(values) if field.is_complex and self.as_pairs else values
            )
        return tuple(inputs)

    @property
    def takes_any_points(self) -> bool:
        return self.model.layout.region is not None and self.fixed is None

    def free_axes(self, field: Field) -> dict[int, str]:
        """The axes of an input or a result that may have any length, with their names."""
        axes = dict(enumerate(("samples", "sources")[: self.model.layout.lead_axes(field)]))
        has_points = self.takes_any_points and field.on_grid
        return axes | ({1 + len(field.before): "points"} if has_points else {})


def _random_geometry(region: Region | None, shape: tuple[int, ...]) -> Tensor:
    if region is None:
        return torch.rand(shape) > 0.2
    low, high = torch.tensor([region.low, region.high], dtype=torch.float64)
    return low.lerp(high, torch.rand(shape, dtype=torch.float64))


def export(
    model: Operator | PathLike,
    output: PathLike,
    *,
    depth: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a model as a program that runs without selfcompose, with its normalisation.

    The program takes any number of samples and sources, in physical units. The file appears only
    once it has been opened again, and has matched the model on new inputs.

    Args:
        model: A run's folder, a checkpoint or an `Operator`.
        output: A `.pt2` file for `torch.export`, or an `.onnx` file.
        depth: The number of compositions, if not the model's own.
        overwrite: Replace `output` if it exists.

    Returns:
        The program's `depth`, the types and shapes of its `inputs` and its `result`, and its
        `difference` from the model. With several targets, it returns a tuple in their order.

    Example:
        ```python
        import numpy as np

        import selfcompose

        x = np.random.default_rng(0).standard_normal((20, 8, 8), np.float32)
        model = selfcompose.fit("unet-self", (x, 2 * x), epochs=1, depths=1).model
        print(selfcompose.export(model, "model.pt2"))
        ```
    """
    require_not_an_input(output, model)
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
        torch.default_generator.manual_seed(0)
        traced, checked = program.example(2, 3, 301), program.example(3, 2, 407)
    free = {name: torch.export.Dim(name) for name in ("samples", "sources", "points")}
    axes = map(program.free_axes, program.fields)
    shapes = (tuple({axis: free[name] for axis, name in own.items()} for own in axes),)
    with atomic(path) as scratch:
        written = (_write_onnx if is_onnx else _write_torch)(program, traced, shapes, scratch)
        found, expected = _as_tuple(written(*checked)), _as_tuple(program(*checked))
        error = max(map(_difference, found, expected, strict=True))
        if not error < _TOLERANCE:
            raise SelfComposeError(f"the exported program differs from the model by {error:.2g}")
    inputs, results = (
        zip(program.fields, checked, strict=True),
        zip(layout.targets, expected, strict=True),
    )
    return {
        "depth": depth,
        "inputs": {field.key: _signature(x, program.free_axes(field)) for field, x in inputs},
        "result": model.codec.named([_signature(u, program.free_axes(f)) for f, u in results]),
        "difference": error,
    }


def _as_tuple(results: Tensor | Tensors) -> Tensors:
    return (results,) if isinstance(results, Tensor) else tuple(results)


def _difference(found: Tensor, expected: Tensor) -> float:
    """Beyond the rounding of the values themselves, which a large offset makes coarse."""
    if not torch.equal(found.isnan(), expected.isnan()):
        return torch.inf
    found, expected = found[~found.isnan()], expected[~expected.isnan()]
    rounding = 2 * torch.finfo(expected.dtype).eps * expected.abs()
    excess = ((found - expected).abs() - rounding).clamp(min=0).nan_to_num(torch.inf).max().item()
    return excess / (expected.std().item() or 1)


def _signature(values: Tensor, free: dict[int, str]) -> str:
    axes = ", ".join(free.get(axis, str(size)) for axis, size in enumerate(values.shape))
    return f"{str(values.dtype).removeprefix('torch.')} ({axes})"


def _write_torch(program: _Program, example: Tensors, shapes: Any, path: Path) -> Loaded:
    exported = torch.export.export(program, example, dynamic_shapes=shapes)
    with path.open("w+b") as file:
        torch.export.save(exported, file)
        file.seek(0)
        return torch.export.load(file).module()


def _write_onnx(program: _Program, example: Tensors, shapes: Any, path: Path) -> Loaded:
    with needing_extra("onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401
    if any(isinstance(layer, SpectralConvolution | FourierMixer) for layer in program.modules()):
        raise InputError("a model with Fourier layers cannot go to ONNX; export it to .pt2")
    names = [field.key for field in program.fields]
    torch.onnx.export(
        program,
        example,
        path,
        input_names=names,
        output_names=[target.key for target in program.model.layout.targets],
        dynamic_shapes=shapes,
        external_data=False,
        verbose=False,
    )
    session = onnxruntime.InferenceSession(path)

    def run(*given: Tensor) -> Tensors:
        arrays = {name: x.numpy() for name, x in zip(names, given, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, arrays)))

    return run
