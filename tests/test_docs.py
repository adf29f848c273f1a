"""Every example in the manual and in the public docstrings runs.

A page's `python` and `sh` blocks run in order, in one empty folder. A comment like
`<!-- In tests: --minutes 2 -> --epochs 1; 480 -> 96 -->` makes all of a page's examples smaller.
Blocks marked `console` install or test the project, which test_installation.py and CI cover.
"""

import inspect
import re
import shlex
import subprocess
import sys
import textwrap
from annotationlib import Format
from pathlib import Path

import pytest
from conftest import run_cli

import selfcompose

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FUNCTIONS = [name for name in selfcompose.__all__ if not name.endswith("Error")]


def blocks(text):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(code)) for language, code in found]


def made_small(text):
    rules = ";".join(re.findall(r"<!-- In tests:(.*?)-->", text, re.DOTALL))
    found = blocks(text)
    for rule in filter(str.strip, rules.split(";")):
        old, new = map(str.strip, rule.split("->"))
        assert any(old in code for _, code in found), f"no example holds '{old}'"
        found = [(language, code.replace(old, new)) for language, code in found]
    return found


def run_shell(code):
    for line in code.replace("\\\n", " ").splitlines():
        match shlex.split(line, comments=True):
            case ["selfcompose", *arguments]:
                result = run_cli(*arguments)
                assert not result.failed, f"{line}\n{result.err}"
            case [program, *arguments]:
                beside_python = Path(sys.executable).with_name(program)
                command = beside_python if beside_python.exists() else program
                subprocess.run([command, *arguments], check=True)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in made_small(page.read_text("utf-8")):
        assert language, "every block names its language"
        if language == "python":
            exec(code, names)
        elif language == "sh":
            run_shell(code)
        elif language == "toml":
            Path("settings.toml").write_text(code)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_name_explains_each_parameter_and_has_an_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(selfcompose, name)
    text = inspect.getdoc(public)
    if name != "Operator":  # Users get one from fit or load, and never build it.
        for parameter in inspect.signature(
            public, annotation_format=Format.STRING
        ).parameters.values():
            assert parameter.kind != parameter.VAR_KEYWORD
            assert parameter.annotation is not parameter.empty
            assert re.search(rf"^ +{parameter.name}: ", text, re.MULTILINE), parameter.name
    examples = [code for language, code in blocks(text) if language == "python"]
    assert examples
    for code in examples:
        exec(code, {"__name__": "__main__"})


def test_the_manual_builds_with_no_broken_link_or_docstring(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "batch_size" in (tmp_path / "api" / "index.html").read_text("utf-8")
