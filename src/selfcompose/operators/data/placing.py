"""Find the mask or the points of some data, before any of their other arrays is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array
from selfcompose.io.keys import NODE_KEYS
from selfcompose.io.meshes import CENTRES, NODES, is_mesh_file
from selfcompose.io.picks import split_key
from selfcompose.io.reading import Collection
from selfcompose.operators.data.geometry import Geometry
from selfcompose.operators.data.layout import Layout, Reading
from selfcompose.operators.data.points import PointData
from selfcompose.operators.data.positions import Order, coordinate_keys


@dataclass(frozen=True)
class Placed:
    """Some data, with their mask or their points identified if they have either."""

    data: Collection
    """In it, a mask or positions count as coordinates, and so are not taken for data."""
    keys: tuple[str, ...] = ()
    """Of the mask or the positions."""
    mask: Array | None = None
    """On a grid."""
    points: PointData | None = None

    @classmethod
    def for_training(cls, data: Collection, reading: Reading) -> Placed:
        is_last = reading.sample_axis and reading.sample_axis == "last"
        order = Order(is_last, reading.trajectory, reading.time_axis == "last")
        keys = reading.points or _of_mesh_files(data, (*reading.target, *reading.trajectory))
        if reading.latent and not keys:
            raise InputError(f"{keyword('latent')} is for data on {keyword('points')}")
        return cls._of(data, keys, reading.mask, order)

    @classmethod
    def for_model(cls, data: Collection, layout: Layout, given: Reading) -> Placed:
        """Under the keys that are `given`, or the model's own. Failing those, as it remembers."""
        geometry, stepping = layout.geometry, layout.stepping
        if (given.points and not layout.region) or (given.mask and not geometry):
            option = keyword("points" if given.points else "mask")
            raise InputError(f"{option} does not apply to a model of {layout.describe()}")
        if geometry is None:
            return cls(data)
        named = given.points if layout.region else tuple(filter(None, [given.mask]))
        keys = named or geometry.keys
        if not named and not _holds(data, keys):
            if layout.region and (own := _of_mesh_files(data, ())):
                keys = own
            elif geometry.fixed:
                keys = (geometry.fixed.key,)
                data = replace(data, arrays=data.arrays | {geometry.fixed.key: geometry.fixed})
        if not layout.region:
            return cls._of(data, (), keys[0] if keys else None, Order())
        order = Order(geometry.samples_last)
        if stepping:
            in_time = given.trajectory or given.target or [field.key for field in layout.targets]
            order = Order(None, in_time, stepping.time_last, stepping.lone)
        mask = given.mask or geometry.mask
        # Neither a remembered mesh nor a mesh file is padded, so those may do without the mask.
        is_whole = data.arrays.get(keys[0]) is geometry.fixed is not None or _of_mesh_files(
            data, ()
        )
        if mask and is_whole and not given.mask and not data.find(mask):
            mask = None
        return cls._of(data, keys, mask, order, len(layout.region.low))

    @classmethod
    def for_asking(cls, data: Collection, layout: Layout) -> Placed:
        """Data that hold nothing but the positions at which a model is to predict."""
        assert layout.geometry
        assert layout.region
        keys = _of_mesh_files(data, ()) or layout.geometry.keys
        if not _holds(data, keys):
            keys = (data.choose(NODE_KEYS).key,)
        order = Order(layout.geometry.samples_last)
        return cls._of(data, keys, None, order, len(layout.region.low))

    @classmethod
    def _of(
        cls,
        data: Collection,
        points: tuple[str, ...],
        mask: str | None,
        order: Order,
        axes: int | None = None,
    ) -> Placed:
        if points:
            found = PointData.of(data, points, mask, order, axes)
            return cls(found.data, points, points=found)
        if mask is None:
            return cls(data)
        marked = {array.key: replace(array, kind="coordinates") for array in data.family(mask)}
        data = replace(data, arrays=data.arrays | marked)
        return cls(data, (mask,), next(iter(marked.values())))

    def geometry(self, reading: Reading) -> Geometry | None:
        """What the user named, before the data have been surveyed."""
        if self.points:
            return Geometry(
                keys=self.keys, mask=reading.mask, samples_last=self.points.samples_last
            )
        return Geometry(keys=self.keys) if self.keys else None

    @property
    def key(self) -> str | None:
        """That of the geometry in `data`."""
        return self.points.positions.key if self.points else next(iter(self.keys), None)

    def on_points(
        self, inputs: Sequence[Array], targets: Sequence[Array], parameters: Sequence[Array]
    ) -> list[Array]:
        """Inputs, positions and targets, lined up. Only `parameters` may lack points."""
        assert self.points is not None
        for array in (*inputs, *targets):
            self.points.require_fit(array, array in parameters)
        return self.points.lined_up([*inputs, self.points.positions, *targets])


def _holds(data: Collection, keys: Sequence[str]) -> bool:
    return all(data.matches(split_key(name)[0]) for key in keys for name in coordinate_keys(key))


def _of_mesh_files(data: Collection, targets: Sequence[str]) -> tuple[str, ...]:
    """Mesh files need no option. The points are the cells' centres if a target lies on cells."""
    if not any(map(is_mesh_file, data.paths)):
        return ()
    found = filter(None, (data.find(split_key(key)[0]) for key in targets))
    return (CENTRES if any(axis.name == "cell" for a in found for axis in a.axes) else NODES,)
