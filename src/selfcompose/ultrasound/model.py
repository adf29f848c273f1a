"""The wave model in Python: sound speeds and sources in, differentiable fields out."""

from typing import Any

import torch
from torch import Tensor, nn

from selfcompose.core.errors import InputError
from selfcompose.core.quantities import FREQUENCY, LENGTH, SPEED, Quantity, in_si
from selfcompose.core.tensors import Field, to_tensor
from selfcompose.ultrasound.learned.sweeps import Sweeps
from selfcompose.ultrasound.solver import Method, WaveSolver
from selfcompose.ultrasound.waves.acoustics import Acoustics


class WaveModel(nn.Module):
    """A solver of the Helmholtz equation, with learned weights that speed it up.

    Get one from `selfcompose.load("usct")`, from `selfcompose.load("usct-3d")`, or by loading a run
    of `finetune`. It works to a tolerance on the true equation, so it is right in any medium, and
    the weights decide only how many compositions that takes.

    Args:
        dims: The number of axes of its maps, 2 or 3.
        width: The size of the small networks that correct the sweeps.

    Example:
        ```python
        import numpy as np

        import selfcompose

        speed = np.full((64, 64), 1500.0)
        speed[20:44, 20:44] = 1450
        model = selfcompose.load("usct")
        fields = model(speed, [[0.02, 0.0]], spacing="0.5mm", frequency="500kHz")
        assert fields.shape == (1, 64, 64)
        ```
    """

    def __init__(self, dims: int = 2, width: int = 16) -> None:
        super().__init__()
        self.dims, self.width, self.sweeps = dims, width, Sweeps(dims, width)
        self.register_load_state_dict_pre_hook(_from_format_1)

    def prepare(
        self,
        speed: Field,
        *,
        spacing: Quantity,
        frequency: Quantity,
        background: Quantity | None = None,
        attenuation: Field | None = None,
        method: Method = "auto",
        tolerance: float | None = None,
        depth: int | None = None,
    ) -> Medium:
        """Bind the model to one map and frequency, so that their share of the work is done once.

        Args:
            speed: One map of sound speed in m/s, shaped (x, y) or (x, y, z).
            spacing: Between its points, in metres or like "0.5mm".
            frequency: In Hz or like "500kHz".
            background: The speed outside the map, in m/s. By default it is that of the map's
                border. Gradients treat it as fixed, so give it when you optimise a map.
            attenuation: In dB/(cm MHz), shaped like `speed`.
            method: `auto` takes the learned sweeps for a call with under ten sources and in 3D,
                and otherwise a factorisation, which has no learned weights. `learned` takes the
                sweeps for any number of sources. Both leave 2D media far from soft tissue to the
                factorisation. `reference` is a classical solver in double precision.
            tolerance: On each field's relative L2 error, from 1e-9 to 0.5. It is 1e-3 by default,
                or 1e-7 for the reference. Below 1e-4, results are in double precision.
            depth: A fixed number of compositions in its place, with no promise on the error.

        Returns:
            The medium, to be called with any sources.
        """
        device = next(self.parameters()).device
        speed = to_tensor(speed, device)
        if speed.ndim != self.dims:
            raise InputError(
                f"the speed has {speed.ndim} axes, but the model takes one map of {self.dims}"
            )
        acoustics = Acoustics(
            speed,
            in_si("spacing", spacing, LENGTH),
            in_si("frequency", frequency, FREQUENCY),
            None if background is None else in_si("background", background, SPEED),
            None if attenuation is None else to_tensor(attenuation, device),
        )
        return Medium(acoustics, WaveSolver(acoustics, self.sweeps, method, tolerance, depth))

    def forward(
        self,
        speed: Field,
        sources: Field,
        *,
        spacing: Quantity,
        frequency: Quantity,
        background: Quantity | None = None,
        attenuation: Field | None = None,
        method: Method = "auto",
        tolerance: float | None = None,
        depth: int | None = None,
    ) -> Tensor:
        """Prepare a medium and call it once. `prepare` and `Medium` explain the arguments.

        Returns:
            The total fields, complex and shaped (source, *grid).
        """
        medium = self.prepare(
            speed,
            spacing=spacing,
            frequency=frequency,
            background=background,
            attenuation=attenuation,
            method=method,
            tolerance=tolerance,
            depth=depth,
        )
        return medium(sources)

    def __repr__(self) -> str:
        count = sum(weight.numel() for weight in self.parameters())
        state = "trained" if self.sweeps.is_trained else "untrained"
        return f"WaveModel({self.dims}D, {count:,} weights, {state})"


class Medium:
    """One map at one frequency, ready for any number of sources. `WaveModel.prepare` makes it.

    No call affects a later one, and threads may share a medium. Results are differentiable in the
    speed, the attenuation and source densities, for the cost of one more solve.

    Attributes:
        background: The speed outside the map, in m/s, as given or as read from the border.

    Example:
        ```python
        import torch

        import selfcompose

        speed = torch.full((64, 64), 1500.0, requires_grad=True)
        medium = selfcompose.load("usct").prepare(speed, spacing="0.5mm", frequency="500kHz")
        data = medium.record([[-0.02, 0.0]], [[0.02, 0.0], [0.0, 0.02]])
        data.abs().sum().backward()
        assert speed.grad.shape == (64, 64)
        ```
    """

    def __init__(self, acoustics: Acoustics, solver: WaveSolver) -> None:
        self._acoustics, self._solver = acoustics, solver

    @property
    def background(self) -> float:
        return self._acoustics.background

    def __call__(self, sources: Field) -> Tensor:
        """Solve for the whole fields.

        Args:
            sources: Unit point sources, as coordinates in metres from the map's centre, shaped
                (source, axis). Or source densities, shaped (source, *grid).

        Returns:
            The total fields, complex and shaped (source, *grid).
        """
        acoustics, given = self._acoustics, to_tensor(sources, self._acoustics.speed.device)
        if given.ndim <= 2:
            solutions = self._solver.solve(acoustics.indices(given))
            return torch.cat([solution.field() for solution in solutions]) * acoustics.scale
        if given.shape[1:] != acoustics.speed.shape or not given.isfinite().all():
            raise InputError(
                f"source densities must be finite, and each shaped like the map, "
                f"{tuple(acoustics.speed.shape)}; these have shape {tuple(given.shape)}"
            )
        return self._solver.radiate(given) * acoustics.spacing**2

    def record(self, sources: Field, receivers: Field) -> Tensor:
        """Solve for what receivers record. One call for many sources is faster than one for each.

        Args:
            sources: Coordinates in metres from the map's centre, shaped (source, axis).
            receivers: Coordinates likewise, shaped (receiver, axis).

        Returns:
            The total fields, complex and shaped (source, receiver).
        """
        acoustics = self._acoustics
        solutions = self._solver.solve(acoustics.indices(sources), acoustics.indices(receivers))
        return torch.cat([s.data for s in solutions if s.data is not None]) * acoustics.scale

    def __repr__(self) -> str:
        acoustics, solver = self._acoustics, self._solver
        goal = f"depth {solver.depth}" if solver.depth else f"tolerance {solver.tolerance:g}"
        return (
            f"Medium({'x'.join(map(str, acoustics.speed.shape))} points at "
            f"{1e3 * acoustics.spacing:g} mm, {acoustics.frequency / 1e3:g} kHz, "
            f"background {self.background:g} m/s, method {solver.method}, {goal})"
        )


def _from_format_1(model: WaveModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Rename weights that were saved in format 1, whether in a checkpoint or in a run's state.

    That format nested the sweeps more deeply, beside `units` that were always the identity.
    """
    for key in [key for key in state if key.startswith(prefix)]:
        name = key.removeprefix(prefix).removeprefix("network.").removeprefix("backbone.")
        weight = state.pop(key)
        if not name.startswith("units."):
            state[prefix + name] = weight
