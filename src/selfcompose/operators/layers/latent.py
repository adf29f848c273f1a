"""Between scattered points and a regular latent grid, in time that is linear in the points.

Here the channels come last: fields are (sample, point, channel) or (sample, node, channel).
"""

from collections.abc import Sequence
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

_NOWHERE = 1e4
"""A coordinate that is farther from every node than any real point is."""
_FAINT_WEIGHT = 0.05
"""A node whose points weigh less than this in all takes mostly the value of its nearest point."""


def latent_coordinates(
    positions: Tensor, knots: Sequence[Sequence[float]], grid: Sequence[int]
) -> Tensor:
    """Positions as fractional indices of the grid, which is even between each axis's knots."""
    columns = []
    for x, edges, nodes in zip(positions.unbind(-1), knots, grid, strict=True):
        shares = [((x - low) / (high - low)).clamp(0, 1) for low, high in pairwise(edges)]
        columns.append(sum(shares[1:], shares[0]) * ((nodes - 1) / len(shares)))
    return torch.stack(columns, dim=-1)


def node_coordinates(grid: Sequence[int], like: Tensor) -> Tensor:
    """By (*grid, axis)."""
    axes = [torch.arange(size, dtype=like.dtype, device=like.device) for size in grid]
    return torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1)


class Transfer(NamedTuple):
    """Linear weights between some points and the corners of their cells, as in particle-in-cell."""

    grid: tuple[int, ...]
    coordinates: Tensor
    within: Tensor
    """Where each point lies in its cell, from 0 to 1 along each axis."""
    nodes: list[Tensor]
    """For each corner, every point's node there. Nodes are numbered through all samples."""
    weights: list[Tensor]
    """For each corner, by (sample, point, 1). They are zero for a point that is not there."""

    @classmethod
    def of(cls, coordinates: Tensor, is_there: Tensor, grid: tuple[int, ...]) -> Transfer:
        cells = coordinates.detach().floor().minimum(coordinates.new_tensor(grid) - 2)
        within, strides = coordinates - cells, [prod(grid[i + 1 :]) for i in range(len(grid))]
        samples = torch.arange(coordinates.shape[0], device=coordinates.device)[:, None]
        first = (cells * cells.new_tensor(strides)).long().sum(dim=-1) + samples * prod(grid)
        sides = [(1 - t, t) for t in within.split(1, dim=-1)]
        nodes, weights = [], []
        for corner in product((0, 1), repeat=len(grid)):
            nodes.append(first.flatten() + sum(map(prod, zip(corner, strides, strict=True))))
            weights.append(prod((s[c] for s, c in zip(sides, corner, strict=True)), start=is_there))
        return cls(grid, coordinates, within, nodes, weights)

    def gather(self, on_nodes: Tensor) -> Tensor:
        """Linear interpolation to the points."""
        flat, shape = on_nodes.flatten(0, 1), (*self.within.shape[:2], on_nodes.shape[-1])
        total = flat.index_select(0, self.nodes[0]).view(shape) * self.weights[0]
        for nodes, weight in zip(self.nodes[1:], self.weights[1:], strict=True):
            total = total.addcmul(flat.index_select(0, nodes).view(shape), weight)
        return total

    def scatter(self, on_points: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Each node's weighted sum over the points around it, and the sum of those weights."""
        values = torch.cat([on_points, torch.ones_like(self.within[..., :1])], dim=-1)
        samples, count, width = values.shape[0], prod(self.grid), values.shape[-1]
        sums = values.new_zeros(samples * count, width)
        for nodes, weight in zip(self.nodes, weights, strict=True):
            index = nodes[:, None].expand(-1, width)
            sums = sums.scatter_add(0, index, (values * weight).flatten(0, 1))
        sums = sums.view(samples, count, width)
        return sums[..., :-1], sums[..., -1:]

    def fitted(self, on_points: Tensor, nearest: Tensor) -> Tensor:
        """Values on the nodes whose interpolation is close to these. `nearest` is a first guess.

        An average alone would lean towards wherever the points are denser. Adding the average of
        what is still missed removes most of that (the successive corrections of Cressman, 1959).
        """
        sums, weights = self.scatter(on_points, self.weights)
        first = (sums + _FAINT_WEIGHT * nearest) / (weights + _FAINT_WEIGHT)
        missed, _ = self.scatter(on_points - self.gather(first), self.weights)
        return first + missed / (weights + _FAINT_WEIGHT)

    def nearest(self, on_points: Tensor) -> tuple[Tensor, Tensor]:
        """From each node to its nearest point, and that point's values. Ties are averaged.

        Outside the domain, this offset shows the boundary to a fraction of a cell, and hardly
        depends on how densely the domain was sampled. A few nodes get a point that is slightly
        farther than the nearest, since each node passes on only one.
        """
        dims = len(self.grid)
        is_there, distances = sum(self.weights[1:], self.weights[0]) > 0, []
        least = self.within.new_full((self.within.shape[0] * prod(self.grid),), _NOWHERE)
        for nodes, corner in zip(self.nodes, product((0, 1), repeat=dims), strict=True):
            squares = (self.within.detach() - least.new_tensor(corner)).square()
            distances.append(squares.sum(dim=-1, keepdim=True).where(is_there, 2 * _NOWHERE))
            least = least.scatter_reduce(0, nodes, distances[-1].flatten(), "amin")
        is_least = [
            (distance == least[nodes].view_as(distance)).to(distance.dtype)
            for nodes, distance in zip(self.nodes, distances, strict=True)
        ]
        sums, counts = self.scatter(torch.cat([self.coordinates, on_points], dim=-1), is_least)
        seeds = (sums / counts.clamp(min=1)).where(counts > 0, _NOWHERE).unflatten(1, self.grid)
        nodes = node_coordinates(self.grid, seeds)
        # Along one axis after another, each node takes the best seed of its line. This is the
        # distance transform of Saito and Toriwaki (1994), with seeds that lie between the nodes.
        for axis, size in enumerate(self.grid):
            offsets = (seeds[..., :dims].detach() - nodes).movedim(1 + axis, -2)
            across = offsets.square().sum(dim=-1) - offsets[..., axis].square()
            line = torch.arange(size, dtype=seeds.dtype, device=seeds.device)
            along = (offsets[..., axis] + line)[..., None, :] - line[:, None]
            best = (along.square() + across[..., None, :]).argmin(dim=-1).movedim(-1, 1 + axis)
            seeds = seeds.gather(1 + axis, best[..., None].expand_as(seeds))
        return (seeds[..., :dims] - nodes).flatten(1, dims), seeds[..., dims:].flatten(1, dims)
