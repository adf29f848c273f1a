"""From a model's name to its architecture, and to an untrained network."""

from collections.abc import Mapping, Sequence
from typing import Any

from selfcompose.catalogue import model_class
from selfcompose.core.errors import InputError, validating
from selfcompose.core.network import Network
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.problem import Problem


def architecture(name: str, options: Mapping[str, Any] | None = None) -> Architecture:
    with validating(f"options of {name}"):
        return model_class(name)(**options or {})


def stored_options(name: str, options: Mapping[str, Any], version: int) -> dict[str, Any]:
    """The options of a saved model. One that its format lacked gets the value of that time."""
    return dict(model_class(name).format_1_options if version == 1 else {}) | dict(options)


def build(
    name: str,
    grid: Sequence[int],
    *,
    coefficients: int = 1,
    sources: int = 0,
    outputs: int = 1,
    periodic: bool | None = None,
    width: int | None = None,
    levels: int | None = None,
    layers: int | None = None,
    patch: int | None = None,
    modes: int | None = None,
    padding: int | None = None,
    head: int | None = None,
    feed_input: bool | None = None,
    coarsest_sweeps: int | None = None,
    growing: bool | None = None,
    add_source: bool | None = None,
    groups: int | None = None,
    order: int | None = None,
    options: Mapping[str, Any] | None = None,
) -> Network[Any, Any]:
    """An untrained network on real fields shaped (sample, channel, *grid), for your own loop.

    Each model takes only some of the options; docs/models.md says which, with their defaults.

    Args:
        name: The model, like `unet-self`.
        grid: The number of points on each of 1 to 3 axes.
        coefficients: The channels of the input.
        sources: The channels of a second input, for the models that keep a source apart from the
            coefficient: `adaconv-mg`, `bfno` and `darcy-mg`.
        outputs: The channels of the result.
        periodic: Opposite sides of the grid are neighbours.
        width: The channels of the hidden state.
        levels: The number of grids in a multigrid or U-shaped block.
        layers: The number of blocks, where each has weights of its own.
        patch: The points a side that make one token.
        modes: The Fourier modes kept on each axis.
        padding: The cells of zeros that keep opposite sides apart in a Fourier layer.
        head: The hidden channels of the projection.
        feed_input: Add the lifted input to the state before each composition.
        coarsest_sweeps: The smoothing steps on the coarsest grid.
        growing: Make coarser levels wider.
        add_source: Learn the difference from the source.
        groups: The multiwavelet transform's groups of channels.
        order: Its polynomials on each axis of a cell.
        options: Any options by name, as `fit` takes them, also those of a backbone of your own.

    Example:
        ```python
        import torch

        import selfcompose

        network = selfcompose.build("unet-self", (64, 64), coefficients=2)
        solution = network(torch.randn(8, 2, 64, 64), depth=3)
        ```
    """
    shapes = ("name", "grid", "coefficients", "sources", "outputs", "options", "shapes")
    named = {k: value for k, value in locals().items() if k not in shapes and value is not None}
    kind = architecture(name, dict(options or {}) | named)
    if not 1 <= len(grid) <= 3 or min(*grid, coefficients, outputs, sources + 1) < 1:
        raise InputError("the grid needs 1 to 3 axes, and sizes and channels must be positive")
    if sources and not kind.separate_source:
        raise InputError(
            f"{kind.name} keeps no source apart, so leave out `sources`; count the source among "
            "the `coefficients`, and join the two along the channel axis"
        )
    return kind.network(Problem(tuple(grid), coefficients, sources, outputs))
