"""`generate`: make a data set in parallel, and go on from where an interrupted call stopped."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from selfcompose.catalogue import data_set_class
from selfcompose.core.errors import InputError, keyword, validating
from selfcompose.core.progress import Progress, silent
from selfcompose.core.quantities import Quantity
from selfcompose.core.threads import side_by_side
from selfcompose.io.files import PathLike, atomic, exclusive
from selfcompose.io.meshes import write_mesh
from selfcompose.io.recipe import Recipe
from selfcompose.io.writing import Writer, open_writer, require_writable

_POINTS_PER_PIECE = 2**18
"""The work that one thread does and saves at a time, and so the most that a kill loses of it.

Set by hand: it is a few samples of the published Darcy sets.
"""

_MOST_SAMPLES_PER_PIECE = 32
"""Keeps pieces short on small grids, so that all threads have work and the progress moves."""

_MAX_SAMPLE_POINTS = 2**28
"""In one array of one sample. It bounds the memory, and is 2 GiB of single-precision complex."""


def generate(
    name: str,
    output: PathLike,
    samples: int,
    *,
    resolution: int | None = None,
    refinement: int | None = None,
    frames: int | None = None,
    seed: int = 0,
    spacing: Quantity | None = None,
    dims: Literal[2, 3] | None = None,
    frequency: Quantity | None = None,
    sources: int | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> None:
    """Generate a data set and write it to a file. If interrupted, call it again to go on.

    The Darcy sets hold `coeff` and `sol`, each (sample, x, y). `breasts` holds `speed` in m/s as
    (sample, *grid), and `usct` adds `source` and `field`, both complex (sample, source, *grid).
    The sets of trajectories hold `u` as (sample, time, *grid). `plates` is a folder of `.vtu`
    files, each with the `displacement` and the `stress` at its nodes.

    Args:
        name: `darcy-smooth`, `darcy-rough`, `darcy-multiscale`, `breasts`, `usct` or `plates`;
            or the trajectories `burgers`, `kuramoto-sivashinsky` or `navier-stokes`.
        output: The file. Its suffix chooses the format. For `plates` it is a folder.
        samples: How many. Each depends on the seed and on its own number alone, so a larger set
            starts with the samples of a smaller one.
        resolution: Stored points along each axis. By default it is 211 for `darcy-smooth`, 256 for
            the other Darcy sets, 480 for `breasts` and `usct`, 64 for `navier-stokes`, and 128
            for the other trajectories. For `plates` it is the nodes along a side, 32.
        refinement: The cells along an axis that are solved on, for each one that is stored. By
            default it is 4 for `darcy-multiscale`, `burgers` and `navier-stokes`, and else 2.
        frames: Of each trajectory: by default 50, 100 and 20 for the three sets in turn.
        seed: Use another for a test set.
        spacing: Between points of `breasts` and `usct`, in metres or like `"0.5mm"`, the default.
        dims: The axes of the grid of `breasts` and `usct`; 2 by default.
        frequency: Of the waves of `usct`, in Hz or like `"500kHz"`, the default.
        sources: How many each medium of `usct` has; 8 by default.
        overwrite: Whether a file that exists may be replaced.
        progress: Called with the fraction done and a short status.

    Example:
        ```python
        import selfcompose

        selfcompose.generate("darcy-rough", "pairs.h5", samples=8, resolution=33)
        print(selfcompose.inspect("pairs.h5")["train"])
        ```
    """
    path, recipe_class = Path(output), data_set_class(name)
    options = {
        "resolution": resolution,
        "refinement": refinement,
        "frames": frames,
        "spacing": spacing,
        "dims": dims,
        "frequency": frequency,
        "sources": sources,
    }
    given = {option: value for option, value in options.items() if value is not None}
    if foreign := sorted(given.keys() - recipe_class.model_fields.keys()):
        raise InputError(f"{keyword(foreign[0])} does not apply to {name}")
    with validating(f"options of {name}"):
        recipe = recipe_class(**given)
    if samples < 1 or seed < 0:
        raise InputError(
            f"{keyword('samples')} must be at least 1, and {keyword('seed')} at least 0"
        )
    if recipe.points > _MAX_SAMPLE_POINTS:
        raise InputError(
            f"a sample would have {recipe.points:,} points; the limit is {_MAX_SAMPLE_POINTS:,}"
        )
    if recipe.on_meshes:
        _require_a_folder(path, name, overwrite)
    else:
        require_writable(path, overwrite)
    folder = path.with_name(f".{path.name}.pieces")
    with exclusive(folder):
        if recipe.on_meshes:
            _write_meshes(path, recipe, seed, samples, folder, progress)
        else:
            with open_writer(path, recipe.main, overwrite) as writer:
                _write_samples(writer, recipe, seed, samples, folder, progress)
        for piece in folder.glob("*-*.*"):
            piece.unlink()
    # This fails if another call has just claimed the folder, which is then for that call to remove.
    with suppress(OSError):
        folder.rmdir()


def _require_a_folder(path: Path, name: str, overwrite: bool) -> None:
    if path.suffix or path.is_file():
        raise InputError(f"{path}: {name} has a mesh file for each sample, so name a folder")
    if any(path.glob("*")) and not overwrite:
        raise InputError(
            f"{path} is not empty; choose another name, or pass {keyword('overwrite', True)}"
        )


def _identity(recipe: Recipe, seed: int) -> str:
    """Naming pieces by their recipe keeps another call's leftovers out of a set."""
    return hashlib.sha256(repr((recipe, seed)).encode()).hexdigest()[:16]


def _write_meshes(
    path: Path, recipe: Recipe, seed: int, samples: int, folder: Path, progress: Progress
) -> None:
    """Make the samples that `folder` lacks. They move to `path` once all are there."""

    def make(index: int) -> Path:
        file = folder / f"{_identity(recipe, seed)}-{index}.vtu"
        if not file.exists():
            fields = recipe.sample(np.random.default_rng([seed, index]), index)
            write_mesh(file, fields.pop("points"), [("triangle", fields.pop("triangle"))], fields)
        return file

    files = []
    with side_by_side(samples) as each:
        for file in each(make, range(samples)):
            files.append(file)
            progress(len(files) / samples, f"{len(files)} of {samples} samples")
    path.mkdir(exist_ok=True)
    for earlier in path.glob("sample_*.vtu"):
        earlier.unlink()
    for index, file in enumerate(files):
        file.replace(path / f"sample_{index}.vtu")


def _write_samples(
    writer: Writer, recipe: Recipe, seed: int, samples: int, folder: Path, progress: Progress
) -> None:
    """Make the pieces that `folder` lacks, and copy all of them to the writer in order."""
    size = min(max(_POINTS_PER_PIECE // recipe.points, 1), _MOST_SAMPLES_PER_PIECE)
    pieces = [range(start, min(start + size, samples)) for start in range(0, samples, size)]
    identity = _identity(recipe, seed)

    def make(piece: range) -> Path:
        file = folder / f"{identity}-{piece.start}-{piece.stop}.npz"
        if not file.exists():
            rows = [recipe.sample(np.random.default_rng([seed, i]), i) for i in piece]
            stacks: dict[str, Any] = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
            with atomic(file) as scratch, scratch.open("wb") as stream:
                np.savez(stream, **stacks)
        return file

    for key, value in recipe.notes().items():
        writer.note(key, value)
    stores = {}
    with side_by_side(len(pieces)) as each:
        for piece, file in zip(pieces, each(make, pieces), strict=True):
            with np.load(file) as arrays:
                for key, values in arrays.items():
                    if key not in stores:
                        stores[key] = writer.create(key, (samples, *values.shape[1:]), values.dtype)
                    stores[key][piece.start : piece.stop] = values
            progress(piece.stop / samples, f"{piece.stop} of {samples} samples")
