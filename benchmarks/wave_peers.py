"""Classical solvers. Each is set up for a scatterer, and then yields ever better contrast sources.

They work in single precision, and share selfcompose's FFT operator and point-source fields.
"""

from collections.abc import Callable, Iterator
from itertools import count
from math import pi

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor
from torch.nn import functional

from selfcompose.core.krylov import dot
from selfcompose.core.threads import in_parallel
from selfcompose.ultrasound.waves.green import fast_length
from selfcompose.ultrasound.waves.scattering import Scatterer
from selfcompose.ultrasound.waves.stencil import CompactStencil

Iterates = Callable[[Tensor], Iterator[Callable[[], Tensor]]]
"""Iterates are functions, so that forming one costs nothing until it is wanted."""


def bicgstab(scatterer: Scatterer) -> Iterates:
    def iterates(incident: Tensor) -> Iterator[Callable[[], Tensor]]:
        shadow = r = p = scatterer.potential * incident
        w, rho = torch.zeros_like(r), dot(r, r)
        while True:
            v = scatterer.apply(p)
            alpha = rho / dot(shadow, v)
            s = r.addcmul(v, -alpha)
            t = scatterer.apply(s)
            omega = dot(t, s) / dot(t, t)
            w.addcmul_(p, alpha).addcmul_(s, omega)
            r = s.addcmul_(t, -omega)
            yield w.clone
            previous, rho = rho, dot(shadow, r)
            p = r.addcmul(p.addcmul(v, -omega), rho / previous * alpha / omega)

    return iterates


def gmres(scatterer: Scatterer, restart: int = 60) -> Iterates:
    def iterates(incident: Tensor) -> Iterator[Callable[[], Tensor]]:
        load = scatterer.potential * incident
        w, basis = torch.zeros_like(load), load.new_empty(len(load), restart + 1, load[0].numel())
        for cycle in count():
            r = (load - scatterer.apply(w) if cycle else load).flatten(1)
            hessenberg, first = load.new_zeros(2, len(load), restart + 1, restart)
            first[:, 0, 0] = r.norm(dim=1)
            basis[:, 0] = r / first[:, 0, :1]

            def solution(
                n: int, w: Tensor = w, h: Tensor = hessenberg, e: Tensor = first
            ) -> Tensor:
                y = torch.linalg.lstsq(h[:, : n + 1, :n], e[:, : n + 1, :1]).solution
                return w + (y.mT @ basis[:, :n]).view_as(w)

            for n in range(1, restart + 1):
                images = scatterer.apply(basis[:, n - 1].view_as(w)).flatten(1)
                for v, known, h in zip(images, basis, hessenberg, strict=True):
                    h[:n, n - 1] = torch.mv(known[:n], v.conj_physical()).conj()
                    v.addmv_(known[:n].T, h[:n, n - 1], alpha=-1)
                    h[n, n - 1] = torch.vdot(v, v).real.sqrt()
                    torch.mul(v, 1 / h[n, n - 1], out=known[n])
                yield lambda n=n, solution=solution: solution(n)
            w = solution(restart)

    return iterates


def born_series(scatterer: Scatterer, wavelengths: float = 14, absorption: float = 0.2) -> Iterates:
    """The convergent Born series of Osnabrugge and others (2016), for the scattered field."""
    k, (rows, columns) = scatterer.wavenumber, scatterer.potential.shape
    shape = [fast_length(int(n + 2 * wavelengths * 2 * pi / k)) for n in (rows, columns)]
    padding = (0, shape[1] - columns, 0, shape[0] - rows)
    ramps = [
        functional.pad(torch.sin(pi * (torch.arange(m - n) + 0.5) / (m - n)) ** 3, (n, 0))
        for n, m in zip((rows, columns), shape, strict=True)
    ]
    potential = functional.pad(scatterer.potential, padding)
    potential = potential + 1j * absorption * k**2 * torch.maximum(ramps[0][:, None], ramps[1])
    centre = (potential.real.min() + potential.real.max()) / 2
    epsilon = 1.02 * (potential - centre).abs().max()
    shifted = potential - centre - 1j * epsilon
    squares = [(2 * pi * torch.fft.fftfreq(n)) ** 2 for n in shape]
    kernel = 1 / (squares[0][:, None] + squares[1] - k**2 - centre - 1j * epsilon)
    gamma = 1j / epsilon * shifted

    def iterates(incident: Tensor) -> Iterator[Callable[[], Tensor]]:
        loads = functional.pad(scatterer.potential * incident, padding)
        fields = torch.zeros_like(loads)
        while True:
            for u, load in zip(fields, loads, strict=True):
                u.lerp_(
                    torch.fft.ifft2(torch.fft.fft2(load.addcmul(shifted, u)).mul_(kernel)), gamma
                )
            yield lambda: scatterer.potential * (incident + fields[:, :rows, :columns])

    return iterates


def superlu_green(k: float, potential: Tensor) -> Callable[[Tensor], Tensor]:
    """SuperLU on the dispersion-fitted stencil, in nested-dissection order, on all cores."""
    layer = max(12, int(3 * pi / k))
    padded, stencil = np.pad(potential.numpy(), layer), CompactStencil(k, potential)
    x, y = (_second_difference(n, layer, k) for n in padded.shape)
    terms = [sparse.eye(padded.size), sparse.kronsum(y, x, "csr"), sparse.kron(x, y, "csr")]
    operator, mass = (
        sum(map(lambda w, t: w * t, ws, terms, strict=False))
        for ws in (stencil.operator, stencil.mass)
    )
    numbers = np.arange(padded.size).reshape(padded.shape)
    order = np.concatenate(_dissect(numbers))
    inside = numbers[layer:-layer, layer:-layer].ravel()
    matrix = (operator - mass @ sparse.diags(padded.ravel())).tocsr()[order][:, order]
    factors = splu(matrix.astype("c8").tocsc(), "NATURAL", 0.01, options={"SymmetricMode": True})
    spread, pick = mass.tocsr()[order][:, inside].astype("c8"), np.argsort(order)[inside]

    def solve(rows: Tensor) -> Tensor:
        fields = factors.solve(spread @ rows.flatten(1).numpy().T).T.take(pick, axis=1)
        return torch.from_numpy(fields).view_as(rows)

    return lambda rows: torch.cat(in_parallel(solve, rows.chunk(torch.get_num_threads())))


def sparse_lu(scatterer: Scatterer) -> Iterates:
    """The first iterate is the plain solve. Later ones correct that by the true residual."""
    potential = scatterer.potential
    approximate = superlu_green(scatterer.wavenumber, potential)

    def iterates(incident: Tensor) -> Iterator[Callable[[], Tensor]]:
        w, residual = 0, potential * incident
        while True:
            w = w + residual.addcmul(potential, approximate(residual))
            yield lambda w=w: w
            residual = potential * incident - scatterer.apply(w)

    return iterates


def _second_difference(size: int, layer: int, k: float) -> sparse.spmatrix:
    def inverse_stretch(x: np.ndarray) -> sparse.spmatrix:
        depth = np.maximum(0, np.abs(x - (size - 1) / 2) - ((size - 1) / 2 - layer + 1)) / layer
        return sparse.diags(1 / (1 + 28j / (k * layer) * depth**3))

    slope = sparse.eye(size + 1, size) - sparse.eye(size + 1, size, -1)
    return (
        inverse_stretch(np.arange(size))
        @ slope.T
        @ inverse_stretch(np.arange(size + 1) - 0.5)
        @ slope
    )


def _dissect(block: np.ndarray) -> list[np.ndarray]:
    if block.size <= 16:
        return [block.ravel()]
    block = block if len(block) >= block.shape[1] else block.T
    middle = len(block) // 2
    return [*_dissect(block[:middle]), *_dissect(block[middle + 1 :]), block[middle]]
