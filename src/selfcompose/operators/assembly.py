"""A backbone, with the lift and the projection that some data need around it."""

from dataclasses import replace
from typing import Any

from torch import nn

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.network import Network
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.on_grid import OnGrid
from selfcompose.operators.backbones.on_points import OnPoints
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.stepper import Stepper
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.layout import Layout


def codec_for(
    layout: Layout, architecture: Architecture | None, network: nn.Module | None
) -> Codec:
    """A user's own network keeps its source apart if its backbone prepares the coefficient."""
    if architecture is None:
        return Codec(layout, hasattr(getattr(network, "backbone", None), "prepare"))
    separate_source = architecture.separate_source or architecture.form == "scattering"
    # The wavelength sets a wave field's spacing, so more points usually mean a larger domain.
    is_a_wave = separate_source or any(field.is_complex for field in layout.targets)
    return Codec(
        layout,
        separate_source,
        architecture.any_grid,
        architecture.knows_equation,
        architecture.periodic,
        same_domain=not is_a_wave,
    )


def backbone_problem(codec: Codec) -> Problem:
    """What a named model is built for."""
    layout, problem = codec.layout, codec.problem
    if layout.region:
        return OnPoints.inner_problem(layout.region, problem)
    return replace(
        problem, coefficients=problem.coefficients + problem.dims * _lacks_places(layout)
    )


def assembled(network: Network[Any, Any], codec: Codec, is_own: bool) -> Network[Any, Any]:
    """The network itself, or what is made of it. A user's own gets the channels as they are."""
    layout, problem = codec.layout, codec.problem
    if codec.knows_equation and (layout.history or layout.has_gaps or not layout.is_plain):
        raise InputError(
            "this model solves a steady equation on a full grid; trajectories, masks, points and "
            "parameters need a general model"
        )
    if layout.region and codec.periodic:
        raise InputError(f"{keyword('periodic', True)} is for grids, and these data lie on points")
    if layout.region and not is_own:
        network = OnPoints(network, layout.region, problem)
    elif not layout.is_plain:
        shape = (problem.coefficients, *[1] * problem.dims)
        positions = _lacks_places(layout) and not is_own
        network = OnGrid(network, shape, bool(layout.geometry), positions)
    return Stepper(network, codec.last_frame, problem.dims) if layout.history else network


def _lacks_places(layout: Layout) -> bool:
    return not any(field.on_grid for field in layout.data_inputs)
