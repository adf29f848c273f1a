import meshio
import numpy as np
import pytest

import selfcompose
from selfcompose import InputError
from selfcompose.io.meshes import write_mesh
from selfcompose.io.reading import open_data

NODES = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
CELLS = [("triangle", np.array([[0, 1, 2], [0, 2, 3]]))]


def test_values_on_cells_also_come_as_means_at_the_nodes(tmp_path):
    write_mesh(tmp_path / "a.vtu", NODES, CELLS, {"k": np.array([1.0, 3])}, on_cells=True)
    data = open_data(tmp_path / "a.vtu")
    np.testing.assert_equal(data.get("k_at_nodes").read(), [2, 1, 2, 3])
    np.testing.assert_allclose(data.get("centres").read(), np.array([[2, 1, 0], [1, 2, 0]]) / 3)


def test_a_key_cannot_break_out_of_its_attribute(tmp_path):
    write_mesh(tmp_path / "a.vtu", NODES, CELLS, {'u"/><b c="': np.arange(4.0) * 1j})
    assert set(meshio.read(tmp_path / "a.vtu").point_data) == {"u____b_c___real", "u____b_c___imag"}


def test_an_xdmf_series_declares_a_trajectory(tmp_path):
    with meshio.xdmf.TimeSeriesWriter(tmp_path / "a.xdmf", data_format="XML") as writer:
        writer.write_points_cells(NODES, CELLS)
        for step in range(5):
            writer.write_data(step / 2, point_data={"u": NODES[:, 0] + step})
    assert selfcompose.inspect(tmp_path / "a.xdmf")["train"].startswith(
        "1 trajectories of 5 frames"
    )


def test_xdmf_takes_values_only_from_its_own_folder(tmp_path):
    meshio.write_points_cells(tmp_path / "a.xdmf", NODES, CELLS)
    (tmp_path / "in").mkdir()
    text = (tmp_path / "a.xdmf").read_text().replace("a.h5", "../a.h5")
    (tmp_path / "in" / "a.xdmf").write_text(text)
    with pytest.raises(InputError, match="outside its folder"):
        open_data(tmp_path / "in")
