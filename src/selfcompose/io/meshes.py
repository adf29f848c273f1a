"""Mesh files, through meshio: VTK, XDMF and Gmsh."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array, Values, reading, require_readable_size
from selfcompose.io.axes import Axis
from selfcompose.io.files import atomic

_FORMATS = {".vtu": "vtu", ".vtk": "vtk", ".xdmf": "xdmf", ".msh": "gmsh"}
MESH_SUFFIXES = tuple(_FORMATS)

NODES, CENTRES = "points", "centres"
"""The keys under which a mesh file gives the positions of its nodes, and of its cells."""

type Cells = list[tuple[str, Values]]
"""For each kind of cell, meshio's name and the nodes of each cell."""
type MeshOf = Callable[[Values], tuple[Values, Cells] | None]
"""From the positions of a sample's points to its nodes and cells, if those are known."""


def is_mesh_file(path: object) -> bool:
    return Path(str(path)).suffix.lower() in _FORMATS


def read_mesh_arrays(path: Path) -> list[Array]:
    """The positions, and the data on nodes and cells. Those on cells also come as nodal means."""
    mesh, times = _read(path)
    lead = [Axis("time", "time")] * bool(times)

    def on(axis: str, key: str, values: Values, lead: Sequence[Axis] = ()) -> Array:
        axes = [*lead, Axis(axis, "mesh"), *[Axis(role="channel")] * values.ndim][: values.ndim]
        array = replace(Array.of(str(path), key, values), declared_axes=tuple(axes))
        # Gmsh's and VTK's own tags are not the user's data.
        return replace(array, kind="secondary") if key.startswith(("gmsh:", "vtk")) else array

    numbers = {"time": np.array(times)} if times else {}
    # In a Gmsh file these are the names of physical groups.
    numbers |= mesh.field_data if path.suffix.lower() != ".msh" else {}
    arrays = [Array.of(str(path), key, np.squeeze(values)) for key, values in numbers.items()]
    arrays += [on("node", key, values, lead) for key, values in mesh.point_data.items()]
    derived = [on("node", NODES, mesh.points)]
    if blocks := _bulk(mesh) if mesh.cell_data else []:
        cells = [mesh.cells[block].data for block in blocks]
        centres = np.concatenate([mesh.points[nodes].mean(axis=1) for nodes in cells])
        derived.append(on("cell", CENTRES, centres))
        for key, by_block in mesh.cell_data.items():
            values = [np.asarray(by_block[block]) for block in blocks]
            arrays.append(on("cell", key, np.concatenate(values)))
            derived.append(
                on("node", f"{key}_at_nodes", _at_nodes(values, cells, len(mesh.points)))
            )
    return arrays + [replace(array, kind="secondary") for array in derived]


def read_mesh(path: Path) -> tuple[Values, Cells]:
    """The nodes, and the cells of the highest dimension."""
    with reading(str(path)):
        mesh, _ = _read(path)
    return mesh.points, [(mesh.cells[i].type, mesh.cells[i].data) for i in _bulk(mesh)]


def _read(path: Path) -> tuple[Any, list[float]]:
    """A `meshio.Mesh`. For a series in time, its data on nodes have time first."""
    # meshio is imported only when needed. Its own `read` would end the process on a damaged file.
    import meshio

    require_readable_size(str(path), path.stat().st_size)
    kind = _FORMATS[path.suffix.lower()]
    elements = list(ElementTree.parse(path).iter()) if kind == "xdmf" else []
    for element in elements:
        if element.get("Format") in ("HDF", "Binary"):
            name = (element.text or "").strip().partition(":")[0]
            if not (path.parent / name).resolve().is_relative_to(path.parent.resolve()):
                raise InputError(f"{path}: links to another file outside its folder, {name}")
    if all(element.get("CollectionType") != "Temporal" for element in elements):
        return import_module(f"meshio.{kind}").read(path), []
    with meshio.xdmf.TimeSeriesReader(path) as series:
        mesh = meshio.Mesh(*series.read_points_cells())
        times, frames, _ = zip(*map(series.read_data, range(series.num_steps)), strict=True)
    mesh.point_data = {key: np.stack([frame[key] for frame in frames]) for key in frames[0]}
    return mesh, list(times)


def _bulk(mesh: Any) -> list[int]:
    """The blocks of cells that fill the domain. The others mark its edges or faces."""
    highest = max((block.dim for block in mesh.cells), default=0)
    return [number for number, block in enumerate(mesh.cells) if block.dim == highest]


def _at_nodes(values: Sequence[Values], cells: Sequence[Values], count: int) -> Values:
    sums, touching = np.zeros((count, *values[0].shape[1:])), np.zeros(count)
    for on_cells, nodes in zip(values, cells, strict=True):
        np.add.at(sums, nodes, on_cells[:, None])
        np.add.at(touching, nodes, 1)
    return np.asarray((sums.T / np.maximum(touching, 1)).T)


def write_mesh(
    path: Path, nodes: Values, cells: Cells, data: Mapping[str, Values], on_cells: bool = False
) -> None:
    """Write fields that have a row for each node, or each cell. With no cells it is a cloud."""
    import meshio

    kind = _FORMATS[path.suffix.lower()]
    cells = cells or [("vertex", np.arange(len(nodes))[:, None])]
    columns = dict(item for pair in data.items() for item in _columns(*pair, kind))
    mesh = meshio.Mesh(np.pad(nodes, [(0, 0), (0, 3 - nodes.shape[1])]), cells)
    ends = np.cumsum([len(block) for _, block in cells])[:-1]
    if on_cells:
        mesh.cell_data = {key: np.split(values, ends) for key, values in columns.items()}
    else:
        mesh.point_data = columns
    with atomic(path) as scratch:
        if kind == "gmsh":
            tags = [np.ones(len(block), int) for _, block in cells]
            mesh.cell_data |= {"gmsh:physical": tags, "gmsh:geometrical": tags}
            mesh.write(scratch, "gmsh22")
        else:
            # With its values inside, an XDMF file is one file, and so can appear all at once.
            mesh.write(scratch, kind, **{"data_format": "XML"} if kind == "xdmf" else {})


def _columns(key: str, values: Values, kind: str) -> Iterator[tuple[str, Values]]:
    """Real scalars and vectors, under names that need no quoting, which meshio would not add."""
    key, width = re.sub(r"[^A-Za-z0-9_.-]", "_", key), prod(values.shape[1:])
    values = values.reshape(len(values), width)
    if values.dtype.kind == "c":
        yield from _columns(f"{key}_real", values.real, kind)
        yield from _columns(f"{key}_imag", values.imag, kind)
    elif width == 1:
        yield key, values[:, 0]
    elif width in (3, 9) or kind == "vtu":
        yield key, values
    else:
        yield from ((f"{key}_{number}", column) for number, column in enumerate(values.T))
