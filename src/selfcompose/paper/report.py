"""An experiment's findings, and the pieces of Markdown that show them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from statistics import median
from typing import Any

from selfcompose.paper.runs import Result, scores
from selfcompose.paper.verdicts import Verdict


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


def matching(results: Iterable[Result], **wanted: str) -> list[Result]:
    """The results with a given `row`, `column` or `way`."""
    return [result for result in results if wanted.items() <= result.items()]


def typical(results: Iterable[Result], score: str = "relative_l2") -> float:
    """The median of a test score over the seeds."""
    return median(scores(results, score))


def budget_in_words(results: Sequence[Result]) -> str:
    """Such as "3 epochs" or "45 s of one core", for a sentence. It is that of the first result."""
    settings = results[0]["settings"]
    if "epochs" in settings:
        return f"{settings['epochs']} epochs"
    hardware = " or ".join(sorted({result["hardware"] for result in results}))
    return f"{60 * settings['minutes']:g} s of {hardware}"
