"""`solve` on nodes: a stack of coefficients, paired with a stack of sources."""

from functools import partial

from selfcompose.core.errors import InputError, keyword
from selfcompose.darcy.answer import Answer
from selfcompose.darcy.jobs import Row, Sources, checked
from selfcompose.darcy.plain import PlainMedium
from selfcompose.io.arrays import Values
from selfcompose.io.maps import Maps


class NodeJob:
    """A `jobs.Job`. A lone coefficient or source serves all of the other."""

    spacing: tuple[float, ...] | None = None

    def __init__(self, coefficients: Maps, sources: Sources, mean: str) -> None:
        if mean.lower() not in ("arithmetic", "harmonic"):
            raise InputError(f"{keyword('mean')} is arithmetic or harmonic, not '{mean}'")
        self.coefficients, self.sources, self.grid = coefficients, sources, coefficients.grid
        self.maps, self.harmonic = len(coefficients), mean.lower() == "harmonic"
        if self.maps != len(sources) and 1 not in (self.maps, len(sources)):
            raise InputError(
                f"{sources.array} has shape {(*sources.lead, *self.grid)}, but must be one map "
                f"of {self.grid}, or one for each in {coefficients.array} along its first axis"
            )
        self.count = max(self.maps, len(sources))
        lead = () if coefficients.single else coefficients.array.shape[: -len(self.grid)]
        self.lead = max(lead, sources.lead)
        self._shared: tuple[Values, PlainMedium] | None = None

    def describe(self) -> str:
        """A stack could also have meant a volume, or one map for each axis."""
        maps, dims = self.maps, len(self.grid)
        nodes = " x ".join(map(str, self.grid)) + " nodes"
        if maps == 1:
            sources = f", with {self.count} separate sources" if self.count > 1 else ""
            return f"one {dims}D map of {nodes}{sources}"
        text = f"a stack of {maps} separate {dims}D maps of {nodes}"
        if maps == dims:
            text += f", not one coefficient for each axis (for that, pass {keyword('cells', True)})"
        if dims == 2 and maps > 2:
            text += f", not one volume (for that, pass {keyword('dims', 3)})"
        return text

    def row(self, row: int) -> Row:
        source = self.sources.read(row)
        assert source is not None
        if self.maps == 1:
            if self._shared is None:
                a = self._read(0)
                self._shared = a, PlainMedium(a, self.harmonic)
            return Row(self._shared[0], source, partial(self._shared[1].solve, source))
        a = self._read(row)

        def solve(tolerance: float) -> Answer:
            return PlainMedium(a, self.harmonic).solve(source, tolerance)

        return Row(a, source, solve)

    def _read(self, row: int) -> Values:
        values, name = self.coefficients.read(row), self.coefficients.name(row)
        cure = f"; with {keyword('cells', True)}, 0 marks an inactive cell"
        return checked(name, values, "positive and finite", cure)
