"""How a model is trained: in the one way that is the same for all, or by the paper's recipe."""

from typing import Any

from selfcompose.catalogue import model_class
from selfcompose.paper.published import DARCY_SETS, FREQUENCIES, TWINS, WAVE_MODEL
from selfcompose.paper.runs import Result, Run
from selfcompose.paper.study import Study
from selfcompose.training.settings import MAX_DEPTH

LITERAL, DIRECT, UNROLLED = "-literal", "-direct", "-unrolled"
"""A row's name is a model's, perhaps with one of these. Each row has a learning rate of its own."""

_SYMMETRIC = ("darcy-smooth", "darcy-rough", *FREQUENCIES)
"""The generated sets that obey every flip and transpose of the square."""
_SHARED_DEPTH = 4
"""Of the self-composing twins, since the others have so many layers, and of Table 2's recipe."""
_PAPER_FORMS = {"mgno-self": {"feed_input": False}}
"""The options that give the paper's form of a twin, where our default differs from it."""


def model_of(row: str) -> str:
    return row.removesuffix(DIRECT).removesuffix(UNROLLED).removesuffix(LITERAL)


def tuned(study: Study, row: str, column: str) -> Run:
    """A training as every model gets it. Only the learning rate is left to find."""
    is_wave = column in FREQUENCIES
    common = {
        "optimizer": "soap",
        "schedule": "linear",
        "loss": "log-l2" if is_wave else "h1+l2",
        "symmetry": "all" if column in _SYMMETRIC and column not in study.files else "auto",
    }
    shape = _shape(row, column, is_literal=LITERAL in row)
    return study.plan(row, column, "tuned", model_of(row), **common | shape)


def by_recipe(study: Study, row: str, column: str) -> Run:
    """A training of one of the paper's models, in the paper's form and by the paper's recipe."""
    settings = dict(study.scale.recipe) | _shape(row, column, is_literal=True)
    settings["symmetry"] = "none"
    if column in FREQUENCIES:
        settings["loss"] = "l2"
    if row == WAVE_MODEL:
        settings["depths"] = list(range(1, _SHARED_DEPTH + 1))
    if row in (WAVE_MODEL, "bfno"):
        settings["gradient_depth"] = MAX_DEPTH
    return study.plan(row, column, "recipe", row, **settings)


def searched_set(study: Study, column: str) -> str:
    """The set on which rates are found, for all the sets of `column`'s table.

    It does not depend on which sets are asked for, so the parts of a table agree with the whole.
    A user's own data come before generated ones.
    """
    sets = ["500kHz", *FREQUENCIES] if column in FREQUENCIES else ["darcy-rough", *DARCY_SETS]
    return next((name for name in sets if name in study.files), sets[0])


def label(result: Result) -> str:
    """A row's name in Markdown, with what its model is told."""
    settings, name = result["settings"], f"`{result['row']}`"
    if model_class(settings["model"]).knows_equation:
        return f"{name}, **knows the equation**"
    if settings["options"].get("form") == "scattering":
        return f"{name}, **told it is scattering**"
    return name


def _shape(row: str, column: str, is_literal: bool) -> dict[str, Any]:
    """The settings that give a model the form in which its table compares it."""
    if column not in FREQUENCIES:
        if row not in TWINS:
            return {}
        options = _PAPER_FORMS.get(row, {})
        return {"depths": [_SHARED_DEPTH], "gradient_depth": MAX_DEPTH, "options": options}
    if not is_literal:
        return {"options": {"form": "scattering"}}
    # As in the authors' code, their model learns the difference from the field in water.
    added = {"add_source": True} if model_of(row) == WAVE_MODEL else {}
    return {"options": {"form": "literal"} | added}
