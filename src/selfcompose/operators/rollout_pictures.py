"""The pictures of a run on trajectories: errors, spectra, and an animation."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.animation import PillowWriter
from matplotlib.figure import Figure

from selfcompose.io.files import atomic
from selfcompose.io.meshes import MeshOf
from selfcompose.io.pictures import colours, picture, signed
from selfcompose.operators.forecasts import Forecasts
from selfcompose.operators.operator import Operator
from selfcompose.operators.panels import Panels
from selfcompose.operators.scores import Scores

_FRAMES_A_SECOND, _DOTS_AN_INCH = 5, 70


def draw_rollout_scores(path: Path, scores: Scores) -> None:
    assert scores.by_step
    with picture(path, columns=1 + bool(scores.spectrum), size=(5, 3.6)) as (errors, *others):
        steps = range(1, len(scores.by_step) + 1)
        errors.plot(steps, scores.by_step, ".-", label="the model")
        errors.plot(steps, scores.baseline_by_step or [], ".-", label="holding the last frame")
        errors.set(xlabel="step", ylabel="relative L2 error", yscale="log")
        errors.set_title(f"Correlated for {scores.correlated_steps} of {len(steps)} steps")
        errors.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        errors.legend()
        if not scores.spectrum:
            return
        (spectra,) = others
        for (name, power), line in zip(scores.spectrum.items(), ("k-", "C1--"), strict=True):
            spectra.plot(range(1, len(power) + 1), power, line, label=name)
        spectra.set(title="Spectrum, over all steps", xlabel="wavenumber", ylabel="power")
        spectra.set(xscale="log", yscale="log")
        spectra.legend()


@torch.no_grad()
def animate(path: Path, model: Operator, forecasts: Forecasts, mesh: MeshOf) -> None:
    """The first rollout's first channel: the truth, the prediction and the error."""
    items, field = [(0, slice(None))], model.layout.targets[0]
    state = forecasts.state(items, model.device)
    answers = model.answers(state, forecasts.steps, extrapolate=True)
    pairs = [
        [
            x[0, 0].numpy(force=True)
            for x in (forecasts.truth(items, step, model.device), a.solution)
        ]
        for step, a in enumerate(answers, start=1)
    ]
    truth, predicted = np.array(pairs).swapaxes(0, 1)
    movies = {f"truth: {field.key}": truth, "prediction": predicted, "error": predicted - truth}
    styles = colours(truth), colours(truth), signed(movies["error"])
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    draw, panels = Panels(model.layout, state, mesh).draw, figure.subplots(1, 3)
    updates = [
        draw(panel, movie[0], title, field.unit, **style)
        for panel, (title, movie), style in zip(panels, movies.items(), styles, strict=True)
    ]
    writer = PillowWriter(_FRAMES_A_SECOND)
    with atomic(path) as scratch:
        # Pillow takes the format from the name.
        named = scratch.with_suffix(path.suffix)
        with writer.saving(figure, named, _DOTS_AN_INCH):
            for step in range(len(truth)):
                figure.suptitle(f"step {step + 1}")
                for update, movie in zip(updates, movies.values(), strict=True):
                    update(movie[step])
                writer.grab_frame()
                figure.set_layout_engine("none")
        named.replace(scratch)
