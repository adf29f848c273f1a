"""Rollouts that go to a file frame by frame, so that memory does not grow with their length."""

import torch
from torch import Tensor

from selfcompose.core.progress import Progress, silent
from selfcompose.io.writing import Writer
from selfcompose.operators.batches import map_batches
from selfcompose.operators.data.samples import Item
from selfcompose.operators.data.trajectories import Trajectories
from selfcompose.operators.data.windows import Windows
from selfcompose.operators.operator import Operator
from selfcompose.operators.rollout import require_steps


def write_rollouts(
    writer: Writer,
    model: Operator,
    series: Trajectories,
    steps: int,
    depth: int | None,
    extrapolate: bool,
    progress: Progress,
) -> tuple[Tensor | None, Tensor]:
    """Go on from each trajectory's last frames. Returns the bounds and depths by (sample, step)."""
    require_steps(steps)
    codec, stepping = model.codec, model.layout.stepping
    assert stepping is not None
    ends = series.ending(stepping.history).checked(stepping.history)
    starts = codec.aligned(Windows.at_starts(ends).inputs())
    lead, stores = () if series.is_lone else (len(starts),), []
    for name, field in zip(codec.target_names, model.layout.targets, strict=True):
        frame = field.shape(starts.layout.grid)
        shape = (*lead, *frame, steps) if stepping.time_last else (*lead, steps, *frame)
        stores.append((writer.create(name, shape, field.dtype), field.dtype))
    if stepping.time_step:
        writer.note("dt", stepping.time_step)
    ranges, done = model.input_check(extrapolate), 0

    def run(items: list[Item], batch: list[Tensor]) -> tuple[Tensor, Tensor]:
        nonlocal done
        state, rows = codec.coefficient(batch), [slice(items[0][0], items[-1][0] + 1)] * len(lead)
        ranges.add(state)
        bounds, depths = torch.empty(2, len(items), steps, dtype=torch.float64)
        answers = model.answers(state.values, steps, depth, extrapolate)
        for step, answer in enumerate(answers):
            place = (*rows, ..., step) if stepping.time_last else (*rows, step)
            for (store, dtype), frames in zip(
                stores, codec.unpack(answer.solution, state), strict=True
            ):
                store[place] = (frames if lead else frames[0]).numpy(force=True).astype(dtype)
            bounds[:, step], depths[:, step] = answer.bound, answer.depth
            done += len(items)
            progress(done / steps / len(starts), f"step {step + 1}")
        return bounds, depths.long()

    batches = map_batches(run, model, starts, range(len(starts)), silent)
    ranges.finish()
    bounds, depths = map(torch.cat, zip(*batches, strict=True))
    return bounds if model.calibration and model.calibration.step_scales else None, depths
