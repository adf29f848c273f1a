"""The network that a run starts from: a fresh one, a user's own, or a trained model's."""

from dataclasses import dataclass, field
from typing import Any

import torch

from selfcompose.catalogue import DEFAULT_MODEL
from selfcompose.core.errors import InputError
from selfcompose.core.network import Network
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.layout import Layout
from selfcompose.operators.operator import codec_for
from selfcompose.operators.registry import architecture
from selfcompose.operators.settings import FitSettings

_FINE_TUNING_RATE = 0.25
"""Of the rate for fresh weights."""


@dataclass(frozen=True)
class Origin:
    kind: Architecture | None
    network: Network[Any, Any]
    served: list[int] = field(default_factory=list)
    """The depths that its weights are already trained for."""

    def complete(self, settings: FitSettings) -> FitSettings:
        """State what was chosen by default, so that a resumed run does not choose again."""
        kind, network = self.kind, self.network
        update: dict[str, Any] = {"model": kind.name, "options": kind.model_dump()} if kind else {}
        if isinstance(network, Unshared):
            if settings.depths not in (None, (network.depth,)):
                raise InputError(
                    f"this model shares no weights, so it has only the depth {network.depth}; "
                    "leave out --depths, or set its option 'layers'"
                )
            update["depths"] = (network.depth,)
        settings = settings.with_defaults(kind.training_defaults if kind else {})
        if self.served:
            rate = _FINE_TUNING_RATE * settings.learning_rate
            settings = settings.with_defaults({"depths": (self.served[-1],), "learning_rate": rate})
        return settings.model_copy(update=update)


def origin(
    own: Network[Any, Any] | None, settings: FitSettings, layout: Layout, resumed: bool
) -> Origin:
    """A resumed run has its own weights, and so outlives the model that it started from."""
    if settings.start is not None and not resumed:
        return _trained(own, settings, layout)
    if own is not None:
        return Origin(None, own)
    kind = architecture(settings.model or DEFAULT_MODEL, settings.options)
    problem = codec_for(layout, kind, None).problem
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        return Origin(kind.settled(problem), kind.network(problem))


def _trained(own: Network[Any, Any] | None, settings: FitSettings, layout: Layout) -> Origin:
    model = load_operator(settings.start or "", "cpu", own)
    kind, trained = model.architecture, model.network(model.depth)
    options = kind.model_dump() if kind else {}
    if settings.model not in (None, kind and kind.name) or options | settings.options != options:
        raise InputError(f"{settings.start} sets the model and its options; leave those out")
    network = kind.network(codec_for(layout, kind, None).problem) if kind else own
    assert network is not None
    try:
        network.load_state_dict(trained.state_dict())
    except RuntimeError:
        raise InputError(
            f"{settings.start} takes {model.layout.describe()}, but these data are "
            f"{layout.describe()}"
        ) from None
    return Origin(kind, network, [list(d) for d in model.served if model.depth in d].pop())
