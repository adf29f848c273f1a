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
from selfcompose.io.maps import read_positions
from selfcompose.io.reading import open_data
from selfcompose.io.writing import open_writer
from selfcompose.operators.data.keys import choose_keys
from selfcompose.operators.data.layout import Reading, infer_layout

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


def layout_of(*shapes, **reading):
    *inputs, target = (Array.of("file", f"k{i}", np.zeros(s)) for i, s in enumerate(shapes))
    return infer_layout(inputs, [target], Reading(**reading))


@pytest.mark.parametrize(
    ("shapes", "reading", "grid", "channels"),
    [
        ([(9, 8, 8), (9, 1, 8, 8)], {}, (8, 8), (1, 1)),
        ([(9, 8, 7, 3), (9, 8, 7)], {}, (8, 7), (3, 1)),
        ([(9, 2, 8, 7), (9, 2, 8, 7)], {}, (8, 7), (2, 2)),
        ([(9, 16), (9, 17, 16)], {}, (16,), (1, 17)),
        ([(9, 8, 8, 10), (9, 8, 8, 20)], {}, (8, 8), (10, 20)),
        ([(9, 6, 7, 8), (9, 6, 7, 8)], {}, (6, 7, 8), (1, 1)),
        ([(9, 6, 7, 8), (9, 6, 7, 8)], {"dims": 2, "channel_axis": "first"}, (7, 8), (6, 6)),
        ([(8, 8, 50), (8, 8, 50)], {"sample_axis": "last"}, (8, 8), (1, 1)),
    ],
)
def test_axes_are_understood(shapes, reading, grid, channels):
    layout = layout_of(*shapes, **reading)
    assert (layout.grid, (layout.inputs[0].channels, layout.targets[0].channels)) == (
        grid,
        channels,
    )


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(9, 16), (9, 16, 16)], "channel_axis"),
        ([(8, 8, 50), (8, 8, 50)], "sample_axis"),
        ([(9, 8, 8), (9, 16, 16)], "share no grid"),
        ([(9, 8, 8), (9, 8, 7)], "share no grid|different grids"),
    ],
)
def test_ambiguous_or_unrelated_axes_are_refused(shapes, message):
    with pytest.raises(InputError, match=message):
        layout_of(*shapes)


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


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("1.5,2\n-3,4e-1\n", "utf-8"),
        ("1.5, 2,\r\n\r\n-3, 0.4,\r\n,,\r\n", "utf-8-sig"),
        ("Messung für Januar 2027\n\nx;y\n1,5;2\n-3;0,4\n", "cp1252"),
        ('"X"\t"Y"\n"1.5"\t"2"\n\N{MINUS SIGN}3\t.4\n', "utf-16"),
        ("x,y\n1.5,2\n\N{MINUS SIGN}3,0.4\n", "utf-8"),
        ("# saved by numpy\n  1.5   2\n -3   0.4", "utf-8"),
    ],
)
def test_text_reads_the_same_however_it_was_saved(text, encoding, tmp_path):
    (tmp_path / "grid.csv").write_bytes(text.encode(encoding))
    assert open_data(tmp_path / "grid.csv").get("grid").read().tolist() == [[1.5, 2], [-3, 0.4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3\n5,6\n", "line 2 has 1 values"),
        ("x,y\nn/a,0.2\n3,4\n5,6\n", "line 2: 'n/a' is not a number"),
        ("x,y\n,0.2\n3,4\n5,6\n", "line 2: '' is not a number"),
        ("x,y\n#DIV/0!,0.2\n3,4\n5,6\n", "line 2: '#DIV/0!' is not a number"),
        ("1,2x\n3,4\n5,6\n", "line 1: '2x' is not a number"),
        ("1,500;1,520\n1,480;1,500\n", "decimals or thousands"),
    ],
)
def test_doubtful_text_is_refused_with_its_line(text, message, tmp_path):
    (tmp_path / "grid.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        open_data(tmp_path / "grid.csv")


def test_element_files_may_have_other_columns_but_not_doubtful_axes(tmp_path):
    path = tmp_path / "elements.csv"
    path.write_text("No,Name,X (m),Y (m)\n1,left,-0.1,0\n2,right,0.1,0.02\n")
    assert read_positions(path, 2).tolist() == [[-0.1, 0], [0.1, 0.02]]
    path.write_text("y,x\n-0.1,0\n0.1,0.02\n")
    assert read_positions(path, 2).tolist() == [[0, -0.1], [0.02, 0.1]]
