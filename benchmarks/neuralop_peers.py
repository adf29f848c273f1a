"""neuraloperator's models in a form that our `fit` trains, so that they get all that ours get."""

from functools import lru_cache, partial
from itertools import chain

import numpy as np
import torch
from neuralop.layers import integral_transform
from neuralop.layers.spectral_convolution import SpectralConv
from neuralop.models import GINO
from neuralop.models.base_model import BaseModel
from scipy.spatial import KDTree
from torch import Tensor, nn

import selfcompose

# neuraloperator adds its own constructor's arguments to these, and `fit` expects tensors alone.
BaseModel.state_dict, BaseModel.load_state_dict = nn.Module.state_dict, nn.Module.load_state_dict


class RealWeights(nn.Module):
    """SOAP takes no complex weights, so those of a spectral convolution are stored as pairs."""

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.pairs, self.shape = nn.Parameter(torch.view_as_real(weights.detach())), weights.shape

    def __getitem__(self, index: tuple) -> Tensor:
        return torch.view_as_complex(self.pairs)[index]


def for_fit(peer: nn.Module) -> selfcompose.SelfComposing:
    for layer in list(peer.modules()):
        if isinstance(layer, SpectralConv):
            layer.weight = RealWeights(layer.weight.to_tensor())
    return selfcompose.SelfComposing(nn.Identity(), peer, nn.Identity())


def _segment_sums(values: Tensor, splits: Tensor, reduction: str, use_scatter: bool) -> Tensor:
    """Without torch_scatter, neuraloperator would loop over the points in Python."""
    counts = splits[0].diff()
    sums = values.new_zeros(len(values), len(counts), values.shape[2])
    sums = sums.index_add(1, torch.repeat_interleave(counts), values)
    return sums / counts.clamp(min=1)[:, None] if reduction == "mean" else sums


integral_transform.segment_csr = _segment_sums


@lru_cache(maxsize=4096)
def _neighbours(data: bytes, queries: bytes, radius: float) -> dict[str, Tensor]:
    """By a tree, and once for each mesh. Its own search would compare all pairs at every step."""
    known, asked = (np.frombuffer(x, np.float32).reshape(-1, 2) for x in (data, queries))
    found = KDTree(known).query_ball_point(asked, radius)
    return {
        "neighbors_index": torch.from_numpy(np.fromiter(chain.from_iterable(found), np.int64)),
        "neighbors_row_splits": torch.tensor([0, *map(len, found)]).cumsum(0),
    }


class _Search(nn.Module):
    def forward(self, data: Tensor, queries: Tensor, radius: float) -> dict[str, Tensor]:
        return _neighbours(data.numpy().tobytes(), queries.numpy().tobytes(), radius)


class Gino(nn.Module):
    """On plane meshes. As in its paper, its grid is also given the distance to the mesh.

    It takes normalised inputs by (sample, channel, point), with two coordinates last.
    """

    def __init__(self, points: Tensor, values: int, outputs: int, side: int, width: int) -> None:
        super().__init__()
        extent = points.amax(dim=0) - points.amin(dim=0)
        grid = [max(8, round(side * float(s / extent.prod().sqrt()))) for s in extent]
        # `fit` gives each coordinate a spread of one, and this undoes that.
        self.scale = (points.std(dim=0) / extent.max()).float()
        self.shift = ((points.mean(dim=0) - points.amin(dim=0)) / extent.max()).float()
        axes = map(partial(torch.linspace, 0), (extent / extent.max()).tolist(), grid, strict=True)
        self.nodes = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
        radius = 1.5 / (max(grid) - 1)
        self.gino = GINO(
            values + 1,
            outputs,
            latent_feature_channels=1,
            gno_coord_dim=2,
            in_gno_radius=radius,
            out_gno_radius=radius,
            in_gno_pos_embed_type="nerf",
            out_gno_pos_embed_type="nerf",
            gno_embed_channels=6,
            fno_in_channels=values + 1,
            fno_n_modes=tuple(2 * size // 3 for size in grid),
            fno_hidden_channels=width,
            in_gno_channel_mlp_hidden_layers=[32],
            out_gno_channel_mlp_hidden_layers=[64],
            gno_use_open3d=False,
            gno_use_torch_scatter=False,
        )
        self.gino.gno_in.neighbor_search = self.gino.gno_out.neighbor_search = _Search()

    def forward(self, fields: Tensor) -> Tensor:
        is_shared = bool((fields[:, -2:] == fields[:1, -2:]).all())
        return torch.cat(
            [self._on_one_mesh(part) for part in ([fields] if is_shared else fields.split(1))]
        )

    def _on_one_mesh(self, fields: Tensor) -> Tensor:
        # `fit` pads a sample by repeating one point.
        count = 1 + int((fields[0] != fields[0, :, -1:]).any(dim=0).sum())
        points = (fields[0, -2:, :count].T * self.scale + self.shift).contiguous()
        distances = torch.tensor(
            KDTree(points).query(self.nodes)[0] * max(self.nodes.shape)
        ).float()
        values = torch.cat([fields[:, :-2, :count], torch.ones_like(fields[:, :1, :count])], dim=1)
        found = self.gino(points, self.nodes, points, values.mT, distances[None, ..., None].asinh())
        return nn.functional.pad(found.mT, (0, fields.shape[2] - count))
