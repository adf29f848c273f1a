"""`fit`: from data to a trained, saved, scored and pictured model."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.network import Network
from selfcompose.core.progress import Progress, silent
from selfcompose.io.checkpoint import MODEL_FILE
from selfcompose.io.files import PathLike, write_text
from selfcompose.operators.assembly import codec_for
from selfcompose.operators.checkpoint import load_operator, save_operator
from selfcompose.operators.data.keys import unused_keys
from selfcompose.operators.data.torch_dataset import Pairs
from selfcompose.operators.evaluation import score_each_depth
from selfcompose.operators.operator import Operator
from selfcompose.operators.origin import Origin, origin
from selfcompose.operators.scores import Scores
from selfcompose.operators.settings import OWN_LOSS, FitSettings, LossName, Symmetry
from selfcompose.operators.supervised import Loss, Supervised
from selfcompose.operators.symmetry import describe
from selfcompose.operators.training_data import TrainingData
from selfcompose.training.distributed import ProcessGroup
from selfcompose.training.folder import RunFolder
from selfcompose.training.launch import train
from selfcompose.training.record import Check, Record
from selfcompose.training.tensorboard import logging_to_tensorboard
from selfcompose.training.trainer import Trainer

_STEADY_BATCH = 8
"""From so many media in a batch on, gradients are steady enough for twice the default rate.

It was set by trial on validation samples of Darcy data. Trajectories keep the plain rate, since a
run on Kuramoto-Sivashinsky data hardly learned with the doubled one and a batch of 32.
"""
_TIME_STEP_LOSS, _TIME_STEP_BATCH_FACTOR = "log-l2", 2
"""Set by trial on validation rollouts of generated Navier-Stokes data.

A rollout's error comes from its large scales, while an H1 loss is spent on filaments. On a line the
batch is large already.
"""


@dataclass(frozen=True, repr=False)
class Fit:
    """What `fit` returns.

    Attributes:
        model: The trained model. With an output folder, it is the one that was saved there.
        record: The settings, and every check of the validation error.
        validation: The scores on the validation samples, at each trained depth.
        test: The scores on the test data, if any. Under torchrun, only rank 0 has them.
        unused: The keys of arrays that vary from sample to sample, but were not trained on.
        rollout: For trajectories, the scores of rollouts from held-out windows. `validation` is
            then of single steps, and `test` of rollouts from each trajectory's start.
    """

    model: Operator
    record: Record
    validation: dict[int, Scores]
    test: Scores | None
    unused: list[str]
    rollout: Scores | None = None

    @property
    def errors(self) -> dict[int, float]:
        """The relative L2 error on the validation samples, at each depth."""
        return {depth: scores.relative_l2 for depth, scores in self.validation.items()}

    def summary(self) -> dict[str, Any]:
        """The figures that `train` prints, and that summary.json holds."""
        kind, depth = self.model.architecture, self.model.depth
        return {
            "model": kind.name if kind else None,
            "form": kind.form if kind else None,
            "parameters": sum(p.numel() for p in self.model.network(depth).parameters()),
            "depth": depth,
            "validation_l2": self.errors[depth],
            "validation_l2_by_depth": self.errors,
            "fields": asdict(self.validation[depth])["fields"],
            "rollout": asdict(self.rollout) | {"spectrum": None} if self.rollout else None,
            "test": asdict(self.test) if self.test else None,
            "steps": self.record.now.step,
            "seconds": self.record.now.seconds,
            "finished": self.record.finished,
            "mirrors": ", ".join(map(describe, self.record.findings.get("mirrors", ()))) or None,
            "unused": self.unused or None,
        }

    def __repr__(self) -> str:
        now = self.record.now
        lines = [
            f"Fit after {now.step} steps in {now.seconds:.0f} s: {self.record.finished}",
            f"model: {self.model!r}",
            f"validation: {self.validation[self.model.depth]!r}",
        ]
        if self.rollout:
            lines.append(f"rollouts of {len(self.rollout.by_step or ())} steps: {self.rollout!r}")
        if self.test:
            lines.append(f"test: {self.test!r}")
        if self.unused:
            lines.append(f"not used, though they vary by sample: {', '.join(self.unused)}")
        return "\n".join(lines)


def fit(
    model: str | Network[Any, Any] | None = None,
    data: Pairs | None = None,
    output: PathLike | None = None,
    *,
    validation: Pairs | None = None,
    test: Pairs | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    target_error: float | None = None,
    depths: int | str | Sequence[int] | None = None,
    min_gain: float | None = None,
    every_depth: bool | None = None,
    gradient_depth: int | None = None,
    symmetry: Symmetry | None = None,
    vectors: str | Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
    periodic: bool | None = None,
    start: PathLike | None = None,
    resume: bool = False,
    inputs: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    trajectory: str | Sequence[str] | None = None,
    mask: str | None = None,
    points: str | Sequence[str] | None = None,
    latent: int | None = None,
    centring: Literal["nodes", "cells"] | None = None,
    history: int | None = None,
    time_axis: Literal["second", "last"] | None = None,
    dims: Literal[1, 2, 3] | None = None,
    channel_axis: Literal["first", "last"] | None = None,
    sample_axis: Literal["first", "last", "files"] | None = None,
    many_sources: bool | None = None,
    subsample: int | None = None,
    loss: LossName | Loss | None = None,
    optimizer: Literal["soap", "adamw", "adam"] | None = None,
    schedule: Literal["linear", "one-cycle"] | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    batch_size: int | None = None,
    accumulate: int | None = None,
    precision: Literal["auto", "float32", "bfloat16"] | None = None,
    recompute: bool | None = None,
    validation_share: float | None = None,
    max_validation: int | None = None,
    clock: Literal["wall", "processor"] | None = None,
    seed: int | None = None,
    device: str = "auto",
    callback: Callable[[Check], None] | None = None,
    tensorboard: bool = False,
    progress: Progress = silent,
) -> Fit:
    """Train a model by Train-and-Unroll: at depth 1 first, and then ever deeper.

    A setting that is left at None takes its default, or in a resumed run its saved value.

    Args:
        model: A model's name, by default `unet-self`. Or a `SelfComposing` network of your own,
            which is trained in place.
        data: The training pairs, in any units and perhaps at several resolutions: a file, a folder,
            a pattern or a list of those; a dictionary of arrays; a tuple `(*inputs, target)` of
            arrays; or a torch `Dataset` whose items are such dictionaries or tuples, each of which
            is read once. Arrays are shaped (sample, *grid), with channels before or after the grid.
        output: A new folder for the run, which can then be resumed. Without it nothing is written.
        validation: Pairs on which to choose the best weights. By default, some of `data` are held
            out.
        test: Pairs on which to score the final model. They have no effect on training.
        minutes: The whole budget, in minutes of training. Reading and drawing are not counted.
        epochs: The whole budget, in passes over the data. Give at most one budget. With neither,
            each stage runs until its validation error levels off.
        target_error: Stop once the validation error is this low, as a fraction.
        depths: The stages, like `"1-5"`, `(3, 4, 5)`, or `4` for direct training at that depth. By
            default 1 to 5 with a budget, and up to 8 without.
        min_gain: Stop when a stage lowers the error by less than this share. With no budget and no
            `depths` it is 0.05.
        every_depth: Train one set of weights for all depths (the default), and not one for each.
        gradient_depth: The most compositions that carry gradients in one step. Deeper stages run
            the first ones without, at a third of the cost and with no memory.
        symmetry: Which mirror images of the pairs are trained on too: `none`, `flips` of each axis,
            `all` for flips and transposes, or `auto` (the default) for those that the validation
            samples prove to obey the same law.
        vectors: The keys of the fields that are vectors, with a component for each axis in order.
            Components under keys of their own are joined by commas, like `"u,v"`.
        options: The model's own options, like `{"width": 48}`.
        periodic: Opposite sides of the grid are neighbours.
        start: A run's folder or a checkpoint to fine-tune, at a quarter of the usual rate, or a
            twelfth for `adaconv-mg` on waves.
        resume: Go on with the run in `output`, or give a finished one greater `depths`.
        inputs: The inputs' keys, if the names do not tell. A key may pick a part, like `u[:, :4]`.
        target: The target's key, or a list of keys for several targets.
        trajectory: In place of a target, the keys of fields that change in time. The model then
            learns one time step, and `inputs` are those that stay fixed along a trajectory.
        mask: The key of an array that is true where there is a value, for each sample or for all.
            A file's declared fill values and NumPy's masked arrays need no key.
        points: The key of the positions, shaped (point, axis) or (sample, point, axis), or a key
            for each coordinate. Fields are then (sample, point[, channel]). Mesh files need no key.
        latent: For points, the nodes along the longest side of the grid that the backbone works on.
            By default it follows the number of points.
        centring: Whether the outermost values lie on the boundary (`nodes`) or half a spacing from
            it (`cells`). It matters only on other grids. By default it is where the target stops
            varying, and else `nodes`.
        history: The frames that a time step starts from, 1 by default.
        time_axis: Whether time comes before the grid (the default) or after it.
        dims: The number of grid axes, if the shapes leave that open.
        channel_axis: Whether channels come before or after the grid, if the shapes leave that open.
        sample_axis: Whether samples run along the first axis or the last, or each file is one.
        many_sources: Whether the second axis of the last input and the target counts the sources
            of one medium.
        subsample: Keep one in so many points on each axis.
        loss: `h1+l2` (the default) is the mean of the relative H1 and L2 errors. The others are
            `h1`, `l2`, `log-l2` (the default for trajectories on a grid), `banded-h1` and `mse`. Or
            pass a function `loss(prediction, target)` that returns a batch's mean loss. It gets
            tensors in the data's own units and layout, or dictionaries of them if there are several
            targets. Both hold zeros where there is no value.
        optimizer: `soap` by default.
        schedule: Of the learning rate. `linear` (the default) is a plateau, which sinks after
            500 steps, and then a fall to zero.
        learning_rate: The schedule's peak. By default 1e-2 for `unet-self` and 4e-3 for most other
            models, and twice that for batches of 8 or more.
        weight_decay: 1e-2 by default.
        batch_size: Samples in a step, over all processes. By default 2 to 32, by the grid's size.
        accumulate: Take each batch in so many parts, to save memory.
        precision: `auto` (the default) uses bfloat16 where the processor has it, until its rounding
            shows in the error. A network of your own stays in float32 on a CPU.
        recompute: Repeat each composition in the backward pass, so memory hardly grows with depth.
        validation_share: The share of `data` to hold out, 0.1 by default.
        max_validation: The most samples to hold out, 64 by default.
        clock: What `minutes` counts: `wall` time (the default), or `processor` time of all threads.
        seed: Of the first weights, the split and the order of the samples. 0 by default.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA when there is one.
        callback: Called with each line of the log.
        tensorboard: Also log to `output/tensorboard`.
        progress: Called with the share done and a short status.

    Raises:
        InputError: If the data or a setting cannot be used.
        ConvergenceError: If training diverges. What was saved before stays intact.

    Example:
        ```python
        import numpy as np

        import selfcompose

        x = np.random.default_rng(0).standard_normal((100, 16, 16))
        result = selfcompose.fit("unet-self", (x, x.cumsum(axis=1)), epochs=3)
        print(result)
        prediction = result.model(x[:4])
        ```
    """
    given = {key: value for key, value in locals().items() if key in FitSettings.model_fields}
    own = model if isinstance(model, Network) else None
    if data is None or not (own is not None or isinstance(model, str | None)):
        raise InputError(
            "fit takes a model's name or a SelfComposing(lift, backbone, project), and then the "
            "data, as in fit('unet-self', (x, y))"
        )
    if tensorboard and output is None:
        raise InputError(f"{keyword('tensorboard')} needs an output folder")
    own_loss = loss if callable(loss) else None
    given["model"] = model.lower() if isinstance(model, str) else None
    given |= {"loss": OWN_LOSS if own_loss else loss, "periodic": periodic}
    group = ProcessGroup.join(device)
    folder = None if output is None else RunFolder(Path(output), resume, FitSettings)
    asked = FitSettings.checked(given)
    settings, deeper = folder.settings(asked) if folder else (asked, [])
    if settings.loss == OWN_LOSS and own_loss is None:
        raise InputError("this run has a loss of your own; pass that function as `loss` again")

    found = TrainingData.of(data, settings)
    layout, is_resumed = found.layout, bool(folder and folder.record)
    if own is None and settings.start is None:
        settings = found.with_declared_options(settings)
    first = origin(own, settings, layout, found.pairs, is_resumed)
    settings, codec = first.complete(settings, group.device), codec_for(layout, first.kind, own)
    factor = first.kind.batch_factor(len(layout.grid)) if first.kind else 1
    if layout.history and not layout.region:
        settings = settings.with_defaults({"loss": _TIME_STEP_LOSS})
        factor = max(factor, _TIME_STEP_BATCH_FACTOR if len(layout.grid) > 1 else 1)
    task = found.task(validation, codec, settings, group, own_loss, factor)
    score_test = None if test is None else found.test(test, codec)
    if task.items_per_batch >= factor * _STEADY_BATCH and not layout.history:
        settings = settings.with_defaults({"learning_rate": 2 * settings.learning_rate})
    # The batch is stated, so that a run keeps it when resumed on another number of processes.
    settings = settings.model_copy(update={"batch_size": settings.batch_size or task.batch_size})
    network = first.network.to(group.device)
    network.recompute = settings.recompute
    task.calibrate(network, first.served)
    assemble = _assembler(first, task)

    with ExitStack() as stack:
        callbacks = [callback] if callback else []
        path = folder.path if folder and group.is_main else None
        if folder:
            stack.enter_context(folder.claimed(group))
        if path and tensorboard:
            callbacks.append(stack.enter_context(logging_to_tensorboard(path / "tensorboard")))
        trainer = train(
            network,
            task,
            settings,
            group,
            folder=folder,
            deeper=deeper,
            inherited=first.served,
            save_model=lambda trainer: save_operator(
                assemble(trainer), Path(path or "") / MODEL_FILE
            ),
            callbacks=callbacks,
            progress=progress,
        )
        network.depth = max(trainer.record.errors)
        # The scores are those of the saved file, as a new process would open it.
        trained = load_operator(path, str(group.device), own) if path else assemble(trainer)
        result = Fit(
            trained,
            trainer.record,
            score_each_depth(trained, task.validation, task.split.validation),
            score_test(trained) if score_test and group.is_main else None,
            unused_keys(found.placed.data, layout),
            task.rollout_scores(trained),
        )
        if path:
            _write_report(result, task, found, path)
    if first.kind is not None:
        first.kind.review(result.errors[trained.depth])
    return result


def _assembler(first: Origin, task: Supervised) -> Callable[[Trainer[Any]], Operator]:
    """A function that makes an `Operator` of the best weights that a trainer has so far."""
    codec, kind = task.codec, first.kind
    # No amplitude is out of range for a source that enters linearly, nor for a known equation.
    count = len(codec.layout.inputs) - (codec.has_source and (not kind or kind.linear_in_source))
    ranges = task.input_ranges(0 if codec.knows_equation else count)
    mean = task.normalisation.baseline
    mean = mean if any(target.is_double for target in codec.layout.targets) else mean.float()

    def assemble(trainer: Trainer[Any]) -> Operator:
        served, weights, errors = trainer.publishable()
        networks = [deepcopy(trainer.network) for _ in served]
        for network, state, depths in zip(networks, weights, served, strict=True):
            network.load_state_dict(state)
            network.depth = depths[-1]
        depth = min(errors, key=errors.__getitem__)
        model = Operator(codec.layout, kind, networks, served, depth, ranges, mean).eval()
        if trainer.record.finished:
            model.calibration = task.calibration(model)
        return model

    return assemble


def _write_report(result: Fit, task: Supervised, data: TrainingData, folder: Path) -> None:
    # Imported here because matplotlib is slow to load.
    from selfcompose.training.pictures import draw_history

    write_text(folder / "summary.json", json.dumps(result.summary(), indent=2) + "\n")
    draw_history(result.record, folder)
    task.draw(folder, result.model, result.rollout, data.mesh)
