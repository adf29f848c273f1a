"""The inputs of features.py. No setting was tuned on these sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import TEST_SEED, timed
from darcy_media import medium
from darcy_peers import seconds_to
from darcy_solve import IN_PYTHON, TOLERANCE
from safetensors.torch import load_file

import selfcompose
from selfcompose.darcy.datasets import two_phase
from selfcompose.ultrasound.phantoms import breast_phantom

SIZES = {
    "small": {"side": 47, "samples": 1, "solve": (61, 2), "breast": 101, "ring": 48, "khz": [300]},
    "large": {
        "side": 151,
        "samples": 150,
        "solve": (77, 3),
        "breast": 273,
        "ring": 144,
        "khz": [300, 350, 450, 550],
    },
}
GRIDS = {"small": (33, 47), "large": (27, 22, 19)}


@dataclass(frozen=True)
class Case:
    command: str | None
    call: Callable[[], object]
    peer: Callable[[], float] | None = None
    bound: Callable[[], float] | None = None
    on_one_core_too: bool = False


def scan(size: dict) -> dict:
    frequencies = [1e3 * khz for khz in size["khz"]]
    radius = 0.46 * 5e-4 * size["breast"]
    return {"spacing": 5e-4, "frequency": frequencies, "ring": size["ring"], "radius": radius}


def options(settings: dict) -> str:
    return " ".join(
        f"--{key} {item}"
        for key, value in settings.items()
        for item in (value if isinstance(value, list) else [value])
    )


def prepare() -> None:
    if Path("ring-large.h5").exists():
        return
    rng = np.random.default_rng(TEST_SEED)
    for name, size in SIZES.items():
        x = rng.standard_normal((60, *GRIDS[name]), np.float32)
        np.savez(f"own-{name}.npz", x=x, y=x.cumsum(axis=1))
        pairs = partial(selfcompose.generate, "darcy-rough", resolution=size["side"])
        pairs(f"pairs-{name}.h5", size["samples"], seed=TEST_SEED)
        pairs(f"few-{name}.h5", 4)
        selfcompose.fit("unet-self", f"few-{name}.h5", f"model-{name}", epochs=1, depths=5)
        np.save(f"map-{name}.npy", medium("log-normal", *size["solve"]).coefficient)
        np.save(f"speed-{name}.npy", breast_phantom(rng, "heterogeneous", size["breast"]))
        selfcompose.simulate(f"speed-{name}.npy", f"ring-{name}.h5", **scan(size))


def fastest_solver(a: np.ndarray, tolerance: float = TOLERANCE) -> float:
    exact = selfcompose.solve(a, tolerance=1e-10, dims=a.ndim).solution
    truth, best = exact[(slice(1, -1),) * a.ndim].flatten(), np.inf
    for peer in 2 * [*IN_PYTHON["sine CG"], *IN_PYTHON["pyamg"]]:
        best = min(best, seconds_to(tolerance, peer, a, truth, best))
    return best


def generating_with_a_peer(size: dict) -> float:
    """One sample's coefficient and solve on both cores, times the samples."""
    draw = partial(two_phase, np.random.default_rng(0), 2 * size["side"] - 1, 2.0, 20.0)
    seconds, a = timed(draw, 3)
    return size["samples"] * (seconds + fastest_solver(a, 1e-7))


def exporting_alone(name: str) -> float:
    network = selfcompose.load(f"model-{name}").network(5)
    example = (torch.ones(2, 1, *[SIZES[name]["side"]] * 2),)
    shapes = ({0: torch.export.Dim("samples")},)
    export = partial(torch.export.export, network, example, dynamic_shapes=shapes)
    return timed(lambda: torch.export.save(export(), "alone.pt2"), 2)[0]


def cases() -> dict[str, Case]:
    return {
        f"{feature}, {name}": case
        for name, size in SIZES.items()
        for feature, case in _cases(name, size).items()
    }


def _cases(name: str, size: dict) -> dict[str, Case]:
    model, pairs, large = f"model-{name}", f"pairs-{name}.h5", name == "large"
    dims, samples, side = size["solve"][1], size["samples"], size["side"]
    image = {"shape": f"{size['breast']},{size['breast']}", "spacing": 5e-4, "mute": 0.015}
    return {
        "generate": Case(
            f"generate darcy-rough -o out/a.h5 --samples {samples} --resolution {side}",
            partial(selfcompose.generate, "darcy-rough", "out/a.h5", samples, resolution=side),
            peer=partial(generating_with_a_peer, size),
            on_one_core_too=large,
        ),
        "train": Case(
            f"train own-{name}.npz -o out/run --epochs 2 --depths 1-5",
            partial(selfcompose.fit, "unet-self", f"own-{name}.npz", epochs=2, depths="1-5"),
        ),
        "evaluate": Case(f"evaluate {model} {pairs}", partial(selfcompose.evaluate, model, pairs)),
        "predict": Case(
            f"predict {model} {pairs} -o out/a.h5",
            partial(selfcompose.predict, model, pairs, "out/a.h5"),
        ),
        "solve": Case(
            f"solve map-{name}.npy -o out/a.npy --dims {dims}",
            lambda: selfcompose.solve(np.load(f"map-{name}.npy"), dims=dims),
            peer=lambda: fastest_solver(np.load(f"map-{name}.npy")),
        ),
        "simulate": Case(
            f"simulate speed-{name}.npy -o out/a.h5 {options(scan(size))}",
            partial(selfcompose.simulate, f"speed-{name}.npy", "out/a.h5", **scan(size)),
            on_one_core_too=large,
        ),
        "invert": Case(
            f"invert ring-{name}.h5 -o out/a.h5 {options(image)}",
            partial(selfcompose.invert, f"ring-{name}.h5", **image),
            on_one_core_too=large,
        ),
        "export": Case(
            f"export {model} -o out/a.pt2",
            partial(selfcompose.export, model, "out/a.pt2"),
            bound=partial(exporting_alone, name),
        ),
        "load": Case(
            None,
            partial(selfcompose.load, model),
            bound=lambda: timed(
                lambda: {k: v.clone() for k, v in load_file(f"{model}/model.safetensors").items()},
                3,
            )[0],
        ),
    }
