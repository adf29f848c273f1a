"""An experiment's findings, and the pieces of Markdown that show them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from statistics import median
from typing import Any

from selfcompose.paper.runs import Result


@dataclass(frozen=True)
class Verdict:
    claim: str
    holds: bool
    evidence: str

    def __str__(self) -> str:
        return f"- **{'Holds' if self.holds else 'Fails'} here:** {self.claim}. {self.evidence}."


@dataclass(frozen=True)
class Report:
    title: str
    paragraphs: list[str]
    figures: dict[str, Any]
    verdicts: list[Verdict] = field(default_factory=list)

    def markdown(self) -> str:
        blocks = [f"# {self.title}", *self.paragraphs, "\n".join(map(str, self.verdicts))]
        return "\n\n".join(filter(None, blocks)) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def per_cent(*fractions: float) -> str:
    return " / ".join("failed" if value == inf else f"{100 * value:.3g}" for value in fractions)


def over_seeds(results: Sequence[Result], row: str, column: str, score: str) -> list[float]:
    """A test score of each seed. A run that failed is infinitely wrong."""
    return [
        inf if "failed" in result else result["test"][score]
        for result in results
        if (result["row"], result["column"]) == (row, column)
    ]


def typical(results: Sequence[Result], row: str, column: str, score: str = "relative_l2") -> float:
    return median(over_seeds(results, row, column, score))


def budget_in_words(budget: Mapping[str, Any], results: Sequence[Result]) -> str:
    if "epochs" in budget:
        return f"{budget['epochs']} epochs"
    return f"{60 * budget['minutes']:g} s" + " of one core" * ("clock" in results[0]["settings"])
