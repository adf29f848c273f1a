"""Write a generated data set: in parallel, and from where an interrupted call stopped."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from selfcompose.catalogue import data_set_class
from selfcompose.core.errors import InputError, validating
from selfcompose.core.progress import Progress, silent
from selfcompose.core.threads import side_by_side
from selfcompose.io.files import PathLike, atomic, exclusive
from selfcompose.io.recipe import Recipe
from selfcompose.io.writing import open_writer, require_writable

_POINTS_PER_PIECE = 2**18
_MAX_SAMPLE_POINTS = 2**28


def generate(
    name: str,
    output: PathLike,
    samples: int,
    *,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> None:
    """Sample i depends on the seed and on i alone. `options` are the set's, like `resolution`."""
    path = Path(output)
    with validating(f"options of {name}"):
        recipe = data_set_class(name)(**options)
    if samples < 1 or seed < 0 or recipe.points > _MAX_SAMPLE_POINTS:
        raise InputError(
            "samples must be at least 1, the seed at least 0, "
            f"and a sample at most {_MAX_SAMPLE_POINTS:,} points"
        )
    require_writable(path, overwrite)
    pieces = _pieces(samples, max(1, min(32, _POINTS_PER_PIECE // recipe.points)))
    _write_samples(recipe, seed, path, pieces, progress)


def _pieces(samples: int, size: int) -> list[range]:
    return [range(start, min(start + size, samples)) for start in range(0, samples, size)]


def _write_samples(
    recipe: Recipe, seed: int, path: Path, pieces: list[range], progress: Progress
) -> None:
    folder = path.with_name(f".{path.name}.pieces")
    # Naming pieces by their recipe keeps another call's leftovers out of this file.
    identity, total = (
        hashlib.sha256(repr((recipe, seed)).encode()).hexdigest()[:16],
        pieces[-1].stop,
    )

    def make(piece: range) -> Path:
        file = folder / f"{identity}-{piece.start}-{piece.stop}.npz"
        if not file.exists():
            rows = [recipe.sample(np.random.default_rng([seed, i]), i) for i in piece]
            with atomic(file) as scratch, scratch.open("wb") as stream:
                stacks: dict[str, Any] = {k: np.stack([row[k] for row in rows]) for k in rows[0]}
                np.savez(stream, **stacks)
        return file

    with exclusive(folder), open_writer(path, recipe.main, overwrite=True) as writer:
        for key, value in recipe.notes().items():
            writer.note(key, value)
        stores = {}
        with side_by_side(len(pieces)) as each:
            for piece, file in zip(pieces, each(make, pieces), strict=True):
                with np.load(file) as arrays:
                    for key, values in arrays.items():
                        if key not in stores:
                            stores[key] = writer.create(
                                key, (total, *values.shape[1:]), values.dtype
                            )
                        stores[key][piece.start : piece.stop] = values
                progress(piece.stop / total, f"{piece.stop} of {total} samples")
    shutil.rmtree(folder)
