"""Write a generated data set: in parallel, and from where an interrupted call stopped."""

import hashlib
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.core.files import PathLike, atomic, exclusive
from selfcompose.core.progress import Progress, silent
from selfcompose.data.arrays import Values
from selfcompose.data.darcy import DARCY_SETS
from selfcompose.data.writing import open_writer, require_writable

RESOLUTIONS = range(5, 2050)
_POINTS_PER_PIECE = 2**18


def generate(
    name: str,
    output: PathLike,
    samples: int,
    *,
    resolution: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> None:
    """Sample i depends on the seed and on i alone."""
    name, path = name.lower(), Path(output)
    if name not in DARCY_SETS:
        raise InputError(f"unknown set '{name}'; choose from {', '.join(DARCY_SETS)}")
    recipe = DARCY_SETS[name]
    size = recipe.resolution if resolution is None else resolution
    if samples < 1 or seed < 0 or size not in RESOLUTIONS:
        raise InputError(
            "samples must be at least 1, the seed at least 0, and the resolution "
            f"between {RESOLUTIONS[0]} and {RESOLUTIONS[-1]}"
        )
    require_writable(path, overwrite)
    _write_samples(
        lambda index: recipe.sample(np.random.default_rng([seed, index]), size),
        path,
        recipe.main,
        pieces=_pieces(samples, max(1, min(32, _POINTS_PER_PIECE // size**2))),
        identity=repr((name, size, seed)),
        progress=progress,
    )


def _pieces(samples: int, size: int) -> list[range]:
    return [range(start, min(start + size, samples)) for start in range(0, samples, size)]


def _write_samples(
    sample: Callable[[int], dict[str, Values]],
    path: Path,
    main: str,
    *,
    pieces: list[range],
    identity: str,
    progress: Progress,
) -> None:
    folder = path.with_name(f".{path.name}.pieces")
    # Naming pieces by their recipe keeps another call's leftovers out of this file.
    recipe, total = hashlib.sha256(identity.encode()).hexdigest()[:16], pieces[-1].stop

    def make(piece: range) -> Path:
        file = folder / f"{recipe}-{piece.start}-{piece.stop}.npz"
        if not file.exists():
            rows = [sample(index) for index in piece]
            with atomic(file) as scratch, scratch.open("wb") as stream:
                np.savez(stream, **{key: np.stack([row[key] for row in rows]) for key in rows[0]})
        return file

    with exclusive(folder), open_writer(path, main, overwrite=True) as writer:
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            stores = {}
            for piece, file in zip(pieces, pool.map(make, pieces), strict=True):
                with np.load(file) as arrays:
                    for key, values in arrays.items():
                        if key not in stores:
                            stores[key] = writer.create(key, (total, *values.shape[1:]), values.dtype)
                        stores[key][piece.start : piece.stop] = values
                progress(piece.stop / total, f"{piece.stop} of {total} samples")
        finally:
            pool.shutdown(cancel_futures=True)
    shutil.rmtree(folder)
