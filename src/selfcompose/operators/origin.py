"""The network that a run starts from: a fresh one, a user's own, or a trained model's."""

from dataclasses import dataclass, field
from typing import Any

import torch

from selfcompose.catalogue import DEFAULT_MODEL
from selfcompose.core.errors import InputError, keyword
from selfcompose.core.network import Network
from selfcompose.core.tensors import to_tensor, widened
from selfcompose.operators.assembly import assembled, backbone_problem, codec_for
from selfcompose.operators.backbones.architecture import FINE_TUNING_RATE, Architecture
from selfcompose.operators.backbones.scattering import has_scattering_shape, looks_like_scattering
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.layout import Layout
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.registry import architecture
from selfcompose.operators.settings import FitSettings


@dataclass(frozen=True)
class Origin:
    kind: Architecture | None
    """None for a user's own network."""
    network: Network[Any, Any]
    served: list[int] = field(default_factory=list)
    """The depths that its weights are already trained for."""

    def complete(self, settings: FitSettings, device: torch.device) -> FitSettings:
        """State what was chosen by default, so that a resumed run does not choose again."""
        kind, network = self.kind, self.network
        update: dict[str, Any] = {"model": kind.name, "options": kind.model_dump()} if kind else {}
        if network.fixed_depth:
            if settings.depths not in (None, (network.depth,)):
                raise InputError(
                    f"this model shares no weights, so it has only the depth {network.depth}; "
                    f"leave out {keyword('depths')}, or set its option 'layers'"
                )
            update["depths"] = (network.depth,)
        if kind is not None:
            settings = settings.with_defaults(kind.defaults())
        elif device.type == "cpu" and settings.precision == "auto":
            # Only our own convolutions avoid the CPU's faults in bfloat16; see layers/convolution.
            update["precision"] = "float32"
        if self.served:
            rate = (kind.fine_tuning_rate() if kind else FINE_TUNING_RATE) * settings.learning_rate
            # A model that has grown may want more depth than it had.
            usual = kind.defaults().get("depths", ()) if kind and kind.made_for_scattering else ()
            depths = (self.served[-1], *(depth for depth in usual if depth > self.served[-1]))
            settings = settings.with_defaults({"depths": depths, "learning_rate": rate})
        return settings.model_copy(update=update)


def origin(
    own: Network[Any, Any] | None,
    settings: FitSettings,
    layout: Layout,
    pairs: Samples | None,
    resumed: bool,
) -> Origin:
    """A resumed run has its own weights, and so outlives the model that it started from."""
    if settings.start is not None and not resumed:
        return _trained(settings.start, own, settings, layout)
    if own is not None:
        if settings.options:
            raise InputError("`options` and `periodic` are for named models, not your own network")
        return Origin(None, assembled(own, codec_for(layout, None, own), is_own=True))
    kind = architecture(settings.model or DEFAULT_MODEL, settings.options)
    kind = kind.model_copy(update={"form": _form(kind, pairs)})
    codec = codec_for(layout, kind, None)
    network = _seeded(kind, codec, settings.seed)
    return Origin(kind.settled(kind.seen(backbone_problem(codec))), network)


def _seeded(kind: Architecture, codec: Codec, seed: int) -> Network[Any, Any]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return assembled(kind.network(backbone_problem(codec)), codec, is_own=False)


def _form(kind: Architecture, samples: Samples | None) -> str:
    """The form that the user chose, or else the one that the first samples suit."""
    if kind.form != "auto":
        return kind.form
    if samples is None or samples.layout.has_gaps or not kind.may_scatter():
        return "literal"
    codec = codec_for(samples.layout, kind, None)
    if not has_scattering_shape(codec.problem):
        return "literal"
    first = samples.read(next(samples.batches(range(len(samples)))))
    speed, source, *targets = (widened(to_tensor(array)) for array in first)
    coefficient, incident = codec.inputs([speed, source])
    assert incident is not None
    scatters = looks_like_scattering(coefficient.values, incident.values, codec.target(targets))
    return "scattering" if scatters else "literal"


def _trained(
    start: str, own: Network[Any, Any] | None, settings: FitSettings, layout: Layout
) -> Origin:
    model = load_operator(start, "cpu", own)
    kind, trained = model.architecture, model.network(model.depth)
    options = kind.model_dump() if kind else {}
    if settings.model not in (None, kind and kind.name) or options | settings.options != options:
        raise InputError(f"{start} sets the model and its options; leave those out")
    codec = codec_for(layout, kind, own)
    if kind is None:
        assert own is not None
        network = assembled(own, codec, is_own=True)
    else:
        kind = kind.grown(backbone_problem(codec))
        network = _seeded(kind, codec, settings.seed)
    try:
        if kind is None:
            network.load_state_dict(trained.state_dict())
        else:
            kind.adopt(network, trained)
    except RuntimeError:
        raise InputError(
            f"{start} takes {model.layout.describe()}, but these data are {layout.describe()}"
        ) from None
    served = next(depths for depths in model.served if model.depth in depths)
    return Origin(kind, network, list(served))
