"""Text tables, as maps and as the positions of elements."""

import tomllib

import numpy as np
import pytest

from selfcompose import InputError
from selfcompose.io.maps import open_maps
from selfcompose.io.positions import read_positions
from selfcompose.io.reading import open_data
from selfcompose.io.text import read_text

GRID = np.random.default_rng(1).integers(100, 900, (10, 11)) / 8
PLACES = [[0.031, -0.002], [-0.0155, 0.027], [-0.016, -0.0265]]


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


def saved(folder, rows, delimiter=","):
    path = folder / "table.csv"
    path.write_text("\n".join(delimiter.join(map(str, row)) for row in rows))
    return path


def grid_in(path, dims=None):
    return open_maps(path, (), None, dims).read(0)


@pytest.mark.parametrize("header", [True, [f"c{j}" for j in range(11)]])
@pytest.mark.parametrize("index", [range(10), np.arange(10) / 4])
def test_the_labels_that_pandas_writes_are_no_part_of_a_map(header, index, tmp_path):
    import pandas

    pandas.DataFrame(GRID, index).to_csv(tmp_path / "table.csv", header=header)
    np.testing.assert_array_equal(grid_in(tmp_path / "table.csv"), GRID)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.column_stack([np.arange(10), GRID]), "first column"),
        (np.column_stack([np.linspace(5, 50, 10), GRID]), "first column"),
        (np.vstack([np.arange(11), GRID]), "first row"),
        ([["#N/A"] * 11, *GRID], "line 1: '#N/A'"),
        ([["", *GRID[0, 1:]], *GRID[1:]], "line 1: ''"),
        ([[*row, "NA"] for row in GRID], "line 1: 'NA'"),
        ([list("abcd"), *([*row[:3], f"{row[3]} m/s"] for row in GRID)], "line 2: .* m/s"),
        (
            [["", *"abc"], *(["row", *row[:3]] for row in GRID), ["Mean", 1, 2, 3]],
            "line 12 .* totals",
        ),
        ([["x", "y", "k"], *GRID[:, :3]], "scattered points"),
        (np.tile(GRID[:, :5], (10, 1)), "100 lines of 5 values"),
    ],
)
def test_a_table_that_is_not_plainly_a_map_is_refused(rows, message, tmp_path):
    with pytest.raises(InputError, match=message):
        grid_in(saved(tmp_path, rows))


def test_ramps_and_narrow_maps_are_still_maps(tmp_path):
    for ramp in (np.add.outer(np.arange(9.0), np.arange(1, 13)), np.full((9, 9), 1.0)):
        np.testing.assert_array_equal(grid_in(saved(tmp_path, ramp)), ramp)
    narrow = np.tile(GRID[:, :5], (10, 1))
    np.testing.assert_array_equal(grid_in(saved(tmp_path, narrow, " "), dims=2), narrow)


@pytest.mark.parametrize(
    ("rows", "delimiter"),
    [
        ([["y_err", "y", "x_err", "x"], *([1e-5, y, 2e-5, x] for x, y in PLACES)], ","),
        ([["x (cm)", "y [mm]"], *([100 * x, 1000 * y] for x, y in PLACES)], " "),
        ([["posX", "posY"], ["mm", "mm"], *(1000 * np.array(PLACES))], ";"),
        ([["# y_mm", "x_mm"], *(1000 * np.array(PLACES)[:, ::-1])], " "),
        ([["a", "b", "c", "x", "y"], *(["E", '"two\nlines"', "ok", *p] for p in PLACES)], ","),
        ([["x", "y"], [*PLACES[0], "new", "cable", "fitted"], *PLACES[1:]], ","),
        ([["no", "x", "y"], ["", "-", "-"], *([i, *p] for i, p in enumerate(PLACES))], "\t"),
        ([["east", "north"], *PLACES], ","),
    ],
)
def test_headings_say_which_columns_are_positions_and_in_what_unit(rows, delimiter, tmp_path):
    np.testing.assert_allclose(read_positions(saved(tmp_path, rows, delimiter), 2), PLACES)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["r", "theta"], *PLACES], "an angle"),
        ([["x (px)", "y (px)"], *PLACES], "is in 'px'"),
        ([["no", "x"], *PLACES], "one row of 2"),
        ([["x_old", "x_new", "y"], *([0, *p] for p in PLACES)], "may each be x"),
        ([["n", "x", "y"], *(["E", *p] for p in PLACES), ["Sum:", 0, 0]], "line 5 .* totals"),
        ([["x", "y"], ["n/a", 3], *PLACES], "line 2: 'n/a'"),
        ([["x", "y"], *PLACES, ["nan", 0]], "line 5 .* not finite"),
        ([[i, x] for i, (x, _) in enumerate(PLACES)], "row numbers"),
    ],
)
def test_doubtful_positions_are_refused(rows, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_positions(saved(tmp_path, rows), 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_config_reads_the_same_however_it_was_saved(encoding, tmp_path):
    text = "```toml\r# Größe\repochs\N{NO-BREAK SPACE}= 3\r```\r"
    text = text.replace("\N{NO-BREAK SPACE}", " ") if encoding == "cp1252" else text
    (tmp_path / "a.toml").write_bytes(text.encode(encoding))
    assert tomllib.loads(read_text(tmp_path / "a.toml")) == {"epochs": 3}
