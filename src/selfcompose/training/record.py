"""Where a run stands. With the weights and the optimiser's state, this is all a resume needs."""

from typing import Any

from pydantic import BaseModel, SerializeAsAny

from selfcompose.training.settings import Settings


class Mark(BaseModel):
    """A moment in a run."""

    step: int = 0
    seconds: float = 0.0


class Check(Mark):
    """One line of the log."""

    depth: int
    epoch: float
    loss: float
    """The mean since the last check, at the stage's depth."""
    validation_error: float
    learning_rate: float
    precision: str


class StageResult(Mark):
    depth: int
    validation_error: float


class Record(BaseModel):
    """The settings and the history of a training run."""

    settings: SerializeAsAny[Settings]
    fingerprint: str
    planned: list[int]
    """The depths of the stages. When a finished run is extended, the new ones replace these."""
    inherited: list[int] = []
    """Shallower depths that the starting weights served, and are to go on serving."""
    leg_start: Mark = Mark()
    """When the first of the planned stages began. The budget counts from there."""
    now: Mark = Mark()
    bfloat16: bool = False
    """Whether steps are now taken in mixed precision."""
    untrained_error: float | None = None
    cooldown: tuple[int, int] | None = None
    """The first and last step over which a stage that has converged lowers its rate."""
    checks: list[Check] = []
    stages: list[StageResult] = []
    served: list[list[int]] = []
    """The depths that each kept set of weights serves."""
    errors: dict[int, float] = {}
    """The validation error of the kept weights at each depth."""
    gradient_scale: float = 0.0
    """The norm of the first gradient, by which all are divided."""
    usual_gradient: float = 0.0
    """The running mean of the gradients' norms."""
    loss_sum: float = 0.0
    """Over the steps since the last check."""
    findings: dict[str, Any] = {}
    """What the task has found out about its data."""
    finished: str | None = None
    """Why the run ended."""

    def __repr__(self) -> str:
        errors = ", ".join(f"{depth}: {error:.3g}" for depth, error in self.errors.items())
        return (
            f"Record({self.now.step} steps in {self.now.seconds:.0f} s, "
            f"validation error by depth {{{errors}}}, {self.finished or 'unfinished'})"
        )

    __str__ = __repr__

    @property
    def stage(self) -> int:
        """The position in `planned` of the stage in progress."""
        return sum(stage.depth in self.planned for stage in self.stages)

    @property
    def depth(self) -> int:
        return self.planned[self.stage]

    @property
    def trained_depths(self) -> list[int]:
        """The depths that the current stage's loss covers."""
        if not self.settings.every_depth:
            return [self.depth]
        return [*self.inherited, *self.planned[: self.stage + 1]]

    @property
    def stage_steps(self) -> int:
        return self.now.step - (self.stages[-1].step if self.stages else 0)

    @property
    def stage_checks(self) -> list[Check]:
        return [check for check in self.checks if check.depth == self.depth]
