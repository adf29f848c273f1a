"""An experiment's findings, and the pieces of Markdown that show them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from statistics import median
from typing import Any

from selfcompose.paper.runs import Result


@dataclass(frozen=True)
class Verdict:
    """Whether one of the paper's claims holds in our runs, and the figures that show it."""

    claim: str
    holds: bool
    evidence: str

    def __str__(self) -> str:
        return f"- **{'Holds' if self.holds else 'Fails'} here:** {self.claim}. {self.evidence}."


@dataclass(frozen=True)
class Report:
    """What an experiment found, both for a reader and for a program."""

    title: str
    paragraphs: list[str]
    """In Markdown."""
    figures: dict[str, Any]
    """The numbers, for the JSON file."""
    verdicts: list[Verdict] = field(default_factory=list)

    def markdown(self) -> str:
        blocks = [f"# {self.title}", *self.paragraphs, "\n".join(map(str, self.verdicts))]
        return "\n\n".join(filter(None, blocks)) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def per_cent(*fractions: float) -> str:
    """Errors in per cent, with slashes between. An infinite one is a run that failed."""
    return " / ".join("failed" if value == inf else f"{100 * value:.3g}" for value in fractions)


def over_seeds(results: Sequence[Result], row: str, column: str, score: str) -> list[float]:
    """A test score of each seed. A run that failed is infinitely wrong."""
    return [
        inf if "failed" in result else result["test"][score]
        for result in results
        if (result["row"], result["column"]) == (row, column)
    ]


def typical(results: Sequence[Result], row: str, column: str, score: str = "relative_l2") -> float:
    """The median of a test score over the seeds."""
    return median(over_seeds(results, row, column, score))


def budget_in_words(budget: Mapping[str, Any], results: Sequence[Result]) -> str:
    """Such as "3 epochs" or "45 s of one core", for a sentence."""
    if "epochs" in budget:
        return f"{budget['epochs']} epochs"
    seconds = f"{60 * budget['minutes']:g} s"
    return f"{seconds} of one core" if "clock" in results[0]["settings"] else seconds
