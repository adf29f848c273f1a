"""One training step of mgno-self at 256 x 256: its time as each tuning is added, and its memory."""

import argparse

import torch
from common import isolated, peak_megabytes, report, timed

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core.devices import has_fast_bfloat16
from selfcompose.operators.layers.convolution import Pointwise
from selfcompose.training.optimizers import make_optimizer
from selfcompose.training.settings import Settings

TUNINGS = ["channels last", "allocator", "bfloat16", "SOAP", "torch.compile"]


def step(tunings: list[str], depth: int, recompute: bool = False) -> dict[str, float]:
    Pointwise.channels_last = "channels last" in tunings
    if "allocator" in tunings and not recompute:
        keep_freed_memory()
    bfloat16 = "bfloat16" in tunings and has_fast_bfloat16(torch.device("cpu"))
    model = selfcompose.build("mgno-self", (256, 256), levels=6)
    model.recompute = recompute
    settings = Settings(optimizer="soap" if "SOAP" in tunings else "adamw")
    optimizer = make_optimizer(model.parameters(), settings)
    if "torch.compile" in tunings:
        model.backbone.compile()
    x, y = torch.randn(2, 8, 1, 256, 256)

    def once() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, bfloat16):
            loss = (model(x, depth=depth) - y).square().mean()
        loss.backward()
        optimizer.step()

    before = peak_megabytes()
    first = timed(once)[0]
    megabytes = peak_megabytes() - before
    seconds = timed(once, repeats=3)[0] if depth == 4 and not recompute else first
    return {"first_seconds": first, "seconds": seconds, "megabytes": megabytes}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="also try torch.compile")
    parser.add_argument("--memory", action="store_true", help="only the memory against depth")
    arguments = parser.parse_args()
    counts = range(0 if arguments.memory else len(TUNINGS) + arguments.compile)
    rows = [isolated(step, TUNINGS[:count], 4) for count in counts]
    for added, row in zip(["plain float32", *TUNINGS], rows, strict=False):
        report(added=added, **row, speedup=rows[0]["seconds"] / row["seconds"])
    for depth in (5, 20):
        for recompute in (False, True):
            report(
                depth=depth, recompute=recompute, **isolated(step, TUNINGS[:4], depth, recompute)
            )
