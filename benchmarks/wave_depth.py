"""Error against depth and time for eight sources: trained sweeps, untrained ones, factorisation."""

from itertools import islice
from time import perf_counter

import numpy as np
import torch
from common import WORK, report
from wave_cases import RING, cases, parse, reference_fields

from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core import loop
from selfcompose.core.metrics import relative_errors
from selfcompose.io.pictures import picture
from selfcompose.ultrasound.checkpoint import load_wave_model
from selfcompose.ultrasound.waves.factorised import FactorisedGreen
from selfcompose.ultrasound.waves.iteration import Context, WaveIteration
from selfcompose.ultrasound.waves.scattering import Scatterer

DEPTHS, TOLERANCE = 12, 1e-3
BLOCKS = {
    "trained sweeps": (None, False),
    "untrained sweeps": ("untrained", False),
    "factorisation": (None, True),
}

if __name__ == "__main__":
    keep_freed_memory()
    torch.set_grad_enabled(False)
    curves = {name: [] for name in BLOCKS}
    for label, acoustics in cases(parse(__doc__, [300, 400, 500])):
        points = acoustics.indices(RING[5::32])
        truth = torch.stack(list(reference_fields(acoustics, RING[5::32])))
        scatterer = Scatterer(acoustics.wavenumber, acoustics.potential(torch.complex64))
        incident, row = scatterer.incident(points), {}
        scatterer.apply(incident)
        for name, (model, factorise) in BLOCKS.items():
            operator = FactorisedGreen if factorise else load_wave_model(model, 2, "cpu").sweeps
            start = perf_counter()
            context = Context(scatterer, operator(scatterer.wavenumber, scatterer.potential))
            iteration, seconds, contrasts = WaveIteration(), [], []
            for state in islice(loop.states(iteration, context, incident), DEPTHS):
                contrasts.append(iteration.read(context, state))
                seconds.append(perf_counter() - start)
            found = np.array(
                [
                    relative_errors(scatterer.field(points, w), truth).mean().item()
                    for w in contrasts
                ]
            )
            curves[name].append((seconds, found))
            depth = int(np.argmax(found <= TOLERANCE))
            row[name] = {"depth": depth + 1, "seconds": seconds[depth], "at depth 6": found[5]}
        report(**label, **row)
    with picture(WORK / "wave_depth.png", columns=2, size=(5, 3.6)) as (by_depth, by_time):
        reached = {}
        for name, runs in curves.items():
            seconds, found = np.mean(runs, axis=0)
            reached[name] = sum(t[np.argmax(e <= TOLERANCE)] for t, e in runs)
            report(block=name, mean_error=found.tolist(), seconds=seconds.tolist())
            by_depth.semilogy(range(1, DEPTHS + 1), found, "o-", label=name)
            by_time.semilogy(seconds, found, "o-")
        by_depth.set(xlabel="depth", ylabel="relative error of the field")
        by_time.set(xlabel="seconds for eight sources, with set-up")
        by_depth.legend()
    report(trained_over_untrained_time=reached["trained sweeps"] / reached["untrained sweeps"])
