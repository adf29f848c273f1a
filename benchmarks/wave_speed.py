"""`simulate` against classical solvers at an error of 1e-3, for 1 source and for 256.

Every time runs from the map to the data at 256 elements. A peer is told beforehand how many
iterations it needs, and the coarsest grid that will do; `simulate` must find out for itself. For
256 sources, the iterative peers are timed on 8 and scaled.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice, product

import numpy as np
import torch
import wave_peers
from common import report, timed
from scipy.signal import resample
from torch import Tensor
from wave_cases import RING, SIDE, SPACING, cases, parse, reference_fields

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core.metrics import relative_errors
from selfcompose.ultrasound.waves import dissection, green, sources
from selfcompose.ultrasound.waves.acoustics import Acoustics
from selfcompose.ultrasound.waves.receivers import Receivers
from selfcompose.ultrasound.waves.scattering import Scatterer

TOLERANCE, MOST_ITERATIONS = 1e-3, 400
ITERATIVE = {
    "gmres": wave_peers.gmres,
    "bicgstab": wave_peers.bicgstab,
    "born": wave_peers.born_series,
}
CHECKED = slice(0, None, 32)


def on_grid(acoustics: Acoustics, side: int) -> tuple[Scatterer, np.ndarray]:
    """The medium on a coarser grid with the same first point, and the ring on it."""
    fine = Scatterer(acoustics.wavenumber, acoustics.potential(torch.complex64))
    ratio, points = SIDE / side, acoustics.indices(RING)
    if side == SIDE:
        return fine, points
    box = tuple(range(int(a.start / ratio) - 2, int(a.stop / ratio) + 3) for a in fine.box)
    potential = ratio**2 * resampled(acoustics.potential(torch.complex64), side)
    # The sinc's far ringing would make all the box a scatterer, and the receivers dearer.
    potential *= potential.abs() > 2e-4 * potential.abs().max()
    return Scatterer(ratio * acoustics.wavenumber, potential, box), points / ratio


def resampled(fields: Tensor, side: int) -> Tensor:
    return torch.tensor(resample(resample(fields.numpy(), side, axis=-1), side, axis=-2))


def errors_by_iteration(
    peer: Callable, acoustics: Acoustics, side: int, truth: Tensor, most: int
) -> list[float]:
    """The mean error of the checked sources, until it meets the tolerance."""
    scatterer, points = on_grid(acoustics, side)
    whole = Scatterer(
        acoustics.wavenumber, acoustics.potential(torch.complex64), (range(SIDE),) * 2
    )
    chosen, found = slice(0, 32 * len(truth), 32), []
    for number, iterate in enumerate(
        islice(peer(scatterer)(scatterer.incident(points[chosen])), most)
    ):
        # Far from the tolerance, checking every iterate would only waste time.
        if found and found[-1] > 3 * TOLERANCE and number % 8:
            found.append(found[-1])
            continue
        contrast = torch.zeros(len(truth), side, side, dtype=torch.complex64)
        contrast[(..., *scatterer.slices)] = iterate()
        fields = whole.field(
            acoustics.indices(RING[chosen]), resampled(contrast, SIDE) * (side / SIDE) ** 2
        )
        found.append(relative_errors(fields, truth).mean().item())
        if found[-1] <= TOLERANCE:
            break
    return found


def run(peer: Callable, acoustics: Acoustics, side: int, count: int, iterations: int) -> None:
    scatterer, points = on_grid(acoustics, side)
    iterates, receivers = peer(scatterer), Receivers(points, reused=count > scatterer.batch)
    for start in range(0, count, scatterer.batch):
        batch = points[start : min(count, start + scatterer.batch)]
        contrast = next(islice(iterates(scatterer.incident(batch)), iterations - 1, None))()
        receivers.total(scatterer, batch, contrast)


def cold(job: Callable[[], object], repeats: int = 1) -> float:
    """Kernels and plans are made anew each time."""

    def once() -> None:
        for cache in (green._spectrum, sources._table, dissection._plan):
            cache.cache_clear()
        job()

    return timed(once, repeats)[0]


def compare(acoustics: Acoustics, model: torch.nn.Module) -> tuple[dict, dict, dict]:
    ours = partial(
        selfcompose.simulate,
        acoustics.speed,
        spacing=SPACING,
        frequency=acoustics.frequency,
        model=model,
    )
    one, all_, notes = (
        {"simulate": cold(partial(ours, sources=[0]), 5)},
        {"simulate": cold(ours, 2)},
        {},
    )
    truth = torch.stack(list(reference_fields(acoustics, RING[CHECKED]))).cfloat()
    five_points = 2 * int(SIDE * acoustics.wavenumber * 5 / (4 * np.pi))
    cheap = errors_by_iteration(wave_peers.sparse_lu, acoustics, five_points, truth, 1)[0]
    notes["lu at 5 points per wavelength"] = {
        "error": cheap,
        "seconds": cold(partial(run, wave_peers.sparse_lu, acoustics, five_points, 256, 1)),
    }
    sides = [*range(five_points, SIDE - 20, 24), SIDE]
    for side in sides:
        found = errors_by_iteration(
            wave_peers.sparse_lu, acoustics, side, truth, 1 if side < SIDE else 4
        )
        if found[-1] <= TOLERANCE:
            break
    notes["lu"] = {"side": side, "solves": len(found)}
    for times, count in ((one, 1), (all_, 256)):
        times["lu"] = cold(partial(run, wave_peers.sparse_lu, acoustics, side, count, len(found)))
    coarsest = next(
        side
        for side in sides
        if side == SIDE
        or errors_by_iteration(wave_peers.sparse_lu, acoustics, side, truth[:1], 3)[-1] <= TOLERANCE
    )
    for (peer_name, peer), side in product(ITERATIVE.items(), {coarsest, SIDE}):
        name = f"{peer_name} at {side}"
        found = errors_by_iteration(peer, acoustics, side, truth[:1], MOST_ITERATIONS)
        if found[-1] > TOLERANCE:
            notes[name] = f"stalled at {found[-1]:.1e}"
            continue
        notes[name] = len(found)
        one[name] = cold(partial(run, peer, acoustics, side, 1, len(found)), 3)
        if one[name] <= min(time for other, time in one.items() if " at " in other):
            eight = cold(partial(run, peer, acoustics, side, 8, len(found)))
            all_[name] = one[name] + (eight - one[name]) * 255 / 7
    for times in (one, all_):
        peers = {name: time for name, time in times.items() if name != "simulate"}
        uncoarsened = [t for name, t in peers.items() if name.endswith(("lu", f"at {SIDE}"))]
        times["speedup"] = min(peers.values()) / times["simulate"]
        times["speedup, iterating on the map's grid"] = min(uncoarsened) / times["simulate"]
    return one, all_, notes


if __name__ == "__main__":
    keep_freed_memory()
    model = selfcompose.load("usct")
    for label, acoustics in cases(parse(__doc__, [300, 500], ("fatty", "dense"))):
        one, all_, notes = compare(acoustics, model)
        report(**label, one_source=one, all_sources=all_, notes=notes)
