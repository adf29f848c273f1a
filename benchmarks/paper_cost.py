"""What `reproduce --scale paper` would cost, from measured steps at the paper's grid sizes."""

import argparse

import torch
from common import isolated, report, timed

import selfcompose
from selfcompose.catalogue import model_class
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core.devices import pick_device
from selfcompose.paper.published import DARCY_SETS, FREQUENCIES, TABLE_1, TABLE_2
from selfcompose.paper.scales import SCALES

PAPER = SCALES["paper"]


def seconds_a_field(name: str, side: int, is_wave: bool, device: str, batch: int) -> float:
    """Forwards and backwards, with real channels in place of complex ones."""
    keep_freed_memory()
    where, separate = pick_device(device), is_wave and model_class(name).separate_source
    channels = {"coefficients": 1 + 2 * (is_wave and not separate), "sources": 2 * separate}
    model = selfcompose.build(name, (side, side), **channels, outputs=1 + is_wave).to(where)
    inputs = [torch.randn(batch, n, side, side, device=where) for n in channels.values() if n]

    def step() -> float:
        model(*inputs).square().mean().backward()
        return next(model.parameters()).grad.sum().item()

    return timed(step, 2)[0] / batch


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, default=1, help="8 is the paper's")
    arguments = parser.parse_args()
    sizes, total = [PAPER.darcy[name] for name in DARCY_SETS], 0.0
    fields = sum((s.training - s.validation) * (s.resolution / 256) ** 2 for s in sizes)
    for name, published in TABLE_1.items():
        seconds = isolated(seconds_a_field, name, 256, False, arguments.device, arguments.batch)
        total += (days := seconds * fields * PAPER.darcy_budget["epochs"] / 86400)
        epoch = {"seconds_an_epoch": 1280 * seconds, "published": published.seconds_per_epoch}
        report(table=1, model=name, **epoch, days_for_three_sets=days)
    report(table=1, days=total)
    fields = len(FREQUENCIES) * PAPER.waves.training * PAPER.sources * PAPER.wave_budget["epochs"]
    for name in TABLE_2:
        seconds = isolated(seconds_a_field, name, 480, True, arguments.device, arguments.batch)
        report(table=2, model=name, seconds_a_field=seconds, days=seconds * fields / 86400)
