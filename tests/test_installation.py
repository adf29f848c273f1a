"""The package as others get it: built, and installed away from this checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
ALONE = ["--no-deps", "--no-build-isolation", "--no-index"]
USE = """
import json, sys
import selfcompose.cli

print(json.dumps(selfcompose.__file__))
for command in sys.argv[1:]:
    selfcompose.cli.app([*command.split(), "--json"], standalone_mode=False)
"""
COMMANDS = [
    "generate darcy-rough -o pairs.h5 --samples 8 --resolution 16",
    "train pairs.h5 -o run --epochs 2 --depths 1",
    "solve pairs.h5 -o solution.npy",
    "simulate speed.npy -o ring.h5 --spacing 0.5mm --frequency 500kHz --ring 4 --radius 9mm",
]


def install(source, target):
    subprocess.run(
        [*PIP, "install", *ALONE, "--no-compile", "--target", target, source], check=True
    )
    files = (path for path in (target / "selfcompose").rglob("*") if path.is_file())
    return {path.relative_to(target): path.read_bytes() for path in files}


@pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a clone")
@pytest.mark.slow
def test_a_wheel_and_a_git_url_give_one_package_that_works_with_its_weights(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    subprocess.run([*PIP, "wheel", *ALONE, "-w", tmp_path, tmp_path / "clone"], check=True)
    from_wheel = install(next(tmp_path.glob("*.whl")), tmp_path / "wheel")
    assert install(f"git+{(tmp_path / 'clone').as_uri()}", tmp_path / "git") == from_wheel
    assert Path("selfcompose/weights/usct-3d.safetensors") in from_wheel

    np.save(tmp_path / "wheel" / "speed.npy", np.pad(np.full((20, 20), -50.0), 10) + 1500)
    script = [sys.executable, "-c", USE, *COMMANDS]
    done = subprocess.run(script, cwd=tmp_path / "wheel", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    home, _, trained, solved, simulated = map(json.loads, done.stdout.splitlines())
    assert Path(home).is_relative_to(tmp_path / "wheel")
    assert trained["steps"] == 2
    assert solved["residual"] < 1e-4
    assert simulated["method"] == "sweeps"
