"""The one rule by which a claim holds, fails, or is left undecided.

Every claim says that one error is at most some multiple of another, in one or more cases.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from statistics import median

from selfcompose.paper.runs import Result, scores

_PLATEAU = 0.5
"""A model has left its first plateau once it has less than this share of the trivial error.

Wave models that had learned next to nothing stood at 0.7 to 0.9 of the field in water's error.
"""
_ONE_SEED_MARGIN = 1.2
"""The factor by which a ratio is in doubt when no seeds show the scatter.

Three seeds of one model on `darcy-rough` typically differed by up to this factor.
"""


@dataclass(frozen=True)
class Verdict:
    """Whether a claim holds in our runs, and the figures that show it."""

    claim: str
    holds: bool | None
    """None if the budget cannot settle it."""
    evidence: str

    def __str__(self) -> str:
        word = {True: "Holds", False: "Fails", None: "Undecided"}[self.holds]
        return f"- **{word} here:** {self.claim}. {self.evidence}."


@dataclass(frozen=True)
class Ratio:
    """One error over another, with the least and the most that other seeds might give."""

    typical: float
    low: float
    high: float
    stuck: Sequence[str]
    """The rows that have not left their first plateau, or have diverged."""

    def is_at_most(self, limit: float) -> bool | None:
        if self.stuck or self.low <= limit < self.high:
            return None
        return self.high <= limit

    def __str__(self) -> str:
        return (
            "unknown" if self.stuck else f"{self.typical:.2f} ({self.low:.2f} to {self.high:.2f})"
        )


def between_runs(ours: Sequence[Result], theirs: Sequence[Result]) -> Ratio:
    """The ratio of two trainings' test errors. Any seed of one might have met any of the other."""
    above, below = scores(ours), scores(theirs)
    margin = _ONE_SEED_MARGIN if 1 in (len(above), len(below)) else 1
    low, high = min(above) / max(below) / margin, margin * max(above) / min(below)
    return Ratio(median(above) / median(below), low, high, _stuck(ours, theirs))


def within_runs(results: Sequence[Result], ratios: Sequence[float]) -> Ratio:
    """From each seed's ratio of two errors of the same weights, which needs no margin."""
    return Ratio(median(ratios), min(ratios), max(ratios), _stuck(results))


def judge(claim: str, cases: Mapping[str, Ratio], limit: float = 1.0) -> Verdict:
    """A claim fails if a ratio is surely over `limit`, and holds if each is surely within it."""
    found = {ratio.is_at_most(limit) for ratio in cases.values()}
    holds = False if False in found else True if found == {True} else None
    ratios = ", ".join(f"{ratio} for {case}" for case, ratio in cases.items())
    evidence = f"The ratio of the errors must be at most {limit:g}, and is {ratios}"
    if stuck := dict.fromkeys(row for ratio in cases.values() for row in ratio.stuck):
        evidence += f"; {' and '.join(stuck)} stayed on the first plateau or diverged"
    return Verdict(claim, holds, evidence)


def _stuck(*trainings: Sequence[Result]) -> list[str]:
    """Of some trainings, each with all its seeds, the names of those whose median is too wrong."""

    def share(result: Result) -> float:
        return inf if "failed" in result else result["test"]["relative_l2"] / result["trivial"]

    return [f"`{seeds[0]['row']}`" for seeds in trainings if median(map(share, seeds)) >= _PLATEAU]
