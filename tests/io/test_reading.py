import os
import pickle

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

import selfcompose
from selfcompose import InputError
from selfcompose.io.arrays import Array, concatenate
from selfcompose.io.reading import open_data
from selfcompose.io.writing import open_writer
from selfcompose.operators.data.keys import choose_keys
from selfcompose.operators.data.layout import Reading

RNG = np.random.default_rng(0)
A = RNG.integers(2, 12, (12, 6, 7)).astype(float)
U = RNG.standard_normal((12, 6, 7)) + 1j * RNG.standard_normal((12, 6, 7))


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w", **options) as file:
        file.update(arrays)


def write_matlab_73(path):
    compound = np.rec.fromarrays([U.T.real, U.T.imag], names="real,imag")
    write_hdf5(path, {"coeff": A.T, "sol": compound}, userblock_size=512)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def write_folder(path):
    path.mkdir()
    np.save(path / "a.npy", np.asfortranarray(A.astype(">f4")))
    np.save(path / "u.npy", U)


def write_shards(path):
    path.mkdir()
    for i in range(12):
        np.savez(path / f"part{i}.npz", x=A[i : i + 1], y=U[i : i + 1])


WRITERS = {
    "v5.mat": lambda p: savemat(
        p, {"Kcoeff": 2 * A, "coeff": A.astype(np.uint8), "sol": U, "t": "x"}
    ),
    "v73.mat": write_matlab_73,
    "pairs.pt": lambda p: torch.save({"x": torch.tensor(A), "y": torch.tensor(U), "n": 3}, p),
    "pairs.npz": lambda p: np.savez_compressed(p, Input=A, OUTPUT=U),
    "bench.HDF5": lambda p: write_hdf5(p, {"nu": A, "tensor": U, "x": np.arange(6.0)}),
    "groups.h5": lambda p: write_hdf5(
        p, {f"Sample_{i}/{k}": v[i] for i in range(12) for k, v in (("input", A), ("output", U))}
    ),
    "folder": write_folder,
    "shards": write_shards,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_arrays(name, tmp_path):
    WRITERS[name](tmp_path / name)
    (coefficient,), (target,) = choose_keys(open_data(tmp_path / name), Reading())
    np.testing.assert_array_equal(coefficient.read(), A)
    np.testing.assert_array_equal(target.read(slice(3, 11), slice(1, 4)), U[3:11, 1:4])


@pytest.mark.parametrize("suffix", [".h5", ".mat", ".npz", ".pt", ".npy"])
def test_what_is_written_reads_back_and_a_failed_write_leaves_nothing(suffix, tmp_path):
    path = tmp_path / f"sol{suffix}"

    def write(fail):
        with open_writer(path, "sol", overwrite=False) as writer:
            writer.put("coeff", A)
            writer.put("sol", U)
            assert not fail

    with pytest.raises(AssertionError):
        write(fail=True)
    assert not list(tmp_path.iterdir())
    write(fail=False)
    np.testing.assert_array_equal(open_data(path).get("sol").read(), U)
    with pytest.raises(InputError, match="already exists"):
        write(fail=False)


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(1, 11)), st.integers(0, 11), st.integers(1, 20))
def test_joined_arrays_slice_like_one(cuts, start, length):
    parts = [Array.of("file", "a", part) for part in np.split(A, sorted(cuts))]
    rows = slice(start, start + length)
    np.testing.assert_array_equal(concatenate(parts, "files", "a").read(rows), A[rows])


@pytest.mark.parametrize("name", [name for name in WRITERS if "." in name])
@pytest.mark.parametrize("damage", ["truncated", "empty", "mislabelled"])
def test_a_damaged_file_is_refused_by_name(name, damage, tmp_path):
    path = tmp_path / name
    WRITERS[name](path)
    whole = path.read_bytes()
    path.write_bytes(
        {"truncated": whole[:-300], "empty": b"", "mislabelled": b"hello " * 99}[damage]
    )
    with pytest.raises(InputError, match=name):
        selfcompose.inspect(path)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("suffix", [".pt", ".npy", ".npz", ".safetensors"])
def test_code_in_a_file_is_never_run(suffix, tmp_path):
    path, trap = tmp_path / f"data{suffix}", MakesAFolder(tmp_path / "ran")
    {
        ".pt": lambda: torch.save({"x": trap}, path),
        ".npy": lambda: np.save(path, np.array([trap])),
        ".npz": lambda: np.savez(path, x=np.array([trap])),
        ".safetensors": lambda: path.write_bytes(pickle.dumps(trap)),
    }[suffix]()
    with pytest.raises(InputError):
        (selfcompose.load if suffix == ".safetensors" else selfcompose.inspect)(path)
    assert not (tmp_path / "ran").exists()


def test_a_link_to_another_file_is_refused(tmp_path):
    write_hdf5(tmp_path / "other.h5", {"x": A})
    write_hdf5(tmp_path / "data.h5", {"x": h5py.ExternalLink("other.h5", "x")})
    with pytest.raises(InputError, match="'x' links to another file"):
        open_data(tmp_path / "data.h5")


def test_a_header_that_claims_a_terabyte_is_refused(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("x", (2**18, 1024, 1024), "f4", chunks=True)
    with (tmp_path / "data.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**18, 1024, 1024)}
        np.lib.format.write_array_header_1_0(file, header)
    for name in ("data.h5", "data.npy"):
        with pytest.raises(InputError, match=name):
            open_data(tmp_path / name)
