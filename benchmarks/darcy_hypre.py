"""hypre's multigrid cycles, called through its C interface, as preconditioners.

Each MPI process holds a slab of the grid's first axis. Building hypre's matrix, and copying
vectors in and out of it, are left out of the time, since a C program would not need to copy.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_double, c_void_p
from pathlib import Path
from time import perf_counter

import numpy as np
from mpi4py import MPI
from scipy import sparse
from scipy.linalg.blas import daxpy

WORLD = MPI.COMM_WORLD
_COMM = c_void_p(WORLD.handle)
_LIBRARY = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libHYPRE.so"))
_PARCSR = 5555
"""hypre's code for a distributed CSR matrix."""


def call(name: str, *arguments: object) -> None:
    def converted(value: object) -> object:
        if isinstance(value, np.ndarray):
            return value.ctypes
        return c_double(value) if isinstance(value, float) else value

    getattr(_LIBRARY, f"HYPRE_{name}")(*map(converted, arguments))


def create(name: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


def integers(values: object) -> np.ndarray:
    return np.array(values, np.int32)


call("Initialize")


def my_slab(length: int) -> slice:
    return slice(length * WORLD.rank // WORLD.size, length * (WORLD.rank + 1) // WORLD.size)


class BoomerAMG:
    """Classical algebraic multigrid."""

    def __init__(self, matrix: sparse.csr_array, rows: slice) -> None:
        mine = matrix[rows]
        self.count, bounds = mine.shape[0], (rows.start, rows.stop - 1)
        self.rows = integers(range(rows.start, rows.stop))
        given = create("IJMatrixCreate", _COMM, *bounds, *bounds)
        call("IJMatrixSetObjectType", given, _PARCSR)
        call("IJMatrixInitialize", given)
        entries = integers(np.diff(mine.indptr)), self.rows, integers(mine.indices), mine.data
        call("IJMatrixSetValues", given, self.count, *entries)
        call("IJMatrixAssemble", given)
        self.matrix = create("IJMatrixGetObject", given)
        self.vectors = [create("IJVectorCreate", _COMM, *bounds) for _ in range(2)]
        for vector in self.vectors:
            call("IJVectorSetObjectType", vector, _PARCSR)
            call("IJVectorInitialize", vector)
            call("IJVectorAssemble", vector)
        self.x, self.y = (create("IJVectorGetObject", vector) for vector in self.vectors)

    def set_up(self, options: dict) -> None:
        self.solver = create("BoomerAMGCreate")
        for name, value in ({"MaxIter": 1, "Tol": 0.0} | options).items():
            call(f"BoomerAMGSet{name}", self.solver, value)
        call("BoomerAMGSetup", self.solver, self.matrix, self.x, self.y)

    def free(self) -> None:
        call("BoomerAMGDestroy", self.solver)

    def cycle(self) -> None:
        call("ParVectorSetConstantValues", self.y, 0.0)
        call("BoomerAMGSolve", self.solver, self.matrix, self.x, self.y)

    def multiply(self) -> None:
        call("ParCSRMatrixMatvec", 1.0, self.matrix, self.x, 0.0, self.y)

    def put(self, values: np.ndarray) -> None:
        call("IJVectorSetValues", self.vectors[0], self.count, self.rows, values)

    def get(self, values: np.ndarray) -> None:
        call("IJVectorGetValues", self.vectors[1], self.count, self.rows, values)


class PFMG:
    """Multigrid with semi-coarsening, for a structured grid. hypre counts the last axis first."""

    def __init__(self, diagonal: np.ndarray, ahead: np.ndarray) -> None:
        dims, slab = diagonal.ndim, my_slab(len(diagonal))
        low, high = np.zeros(dims), np.subtract(diagonal.shape, 1)
        low[0], high[0] = slab.start, slab.stop - 1
        self.box = integers(low[::-1]), integers(high[::-1])
        grid = create("StructGridCreate", _COMM, dims)
        call("StructGridSetExtents", grid, *self.box)
        call("StructGridAssemble", grid)
        # A symmetric matrix is given by its diagonal, and by each node's entries behind it.
        stencil = create("StructStencilCreate", dims, dims + 1)
        for entry, offset in enumerate([np.zeros(dims), *-np.eye(dims)]):
            call("StructStencilSetElement", stencil, entry, integers(offset[::-1]))
        self.matrix = create("StructMatrixCreate", _COMM, grid, stencil)
        call("StructMatrixSetSymmetric", self.matrix, 1)
        call("StructMatrixInitialize", self.matrix)
        behind = [-np.roll(ahead[axis], 1, axis) for axis in range(dims)]
        values = np.stack([diagonal, *behind], axis=-1)[slab]
        entries = integers(range(dims + 1))
        call("StructMatrixSetBoxValues", self.matrix, *self.box, dims + 1, entries, values)
        call("StructMatrixAssemble", self.matrix)
        self.x, self.y = (create("StructVectorCreate", _COMM, grid) for _ in range(2))
        for vector in (self.x, self.y):
            call("StructVectorInitialize", vector)
            call("StructVectorAssemble", vector)

    def set_up(self, options: dict) -> None:
        self.solver = create("StructPFMGCreate", _COMM)
        call("StructPFMGSetZeroGuess", self.solver)
        for name, value in ({"MaxIter": 1, "Tol": 0.0} | options).items():
            call(f"StructPFMGSet{name}", self.solver, value)
        call("StructPFMGSetup", self.solver, self.matrix, self.x, self.y)

    def free(self) -> None:
        call("StructPFMGDestroy", self.solver)

    def cycle(self) -> None:
        call("StructPFMGSolve", self.solver, self.matrix, self.x, self.y)

    def multiply(self) -> None:
        call("StructMatrixMatvec", 1.0, self.matrix, self.x, 0.0, self.y)

    def put(self, values: np.ndarray) -> None:
        call("StructVectorSetBoxValues", self.x, *self.box, values)

    def get(self, values: np.ndarray) -> None:
        call("StructVectorGetBoxValues", self.y, *self.box, values)


def seconds_to(
    tolerance: float,
    solver: BoomerAMG | PFMG,
    options: dict,
    load: np.ndarray,
    truth: np.ndarray,
    limit: float,
) -> float:
    """The time of set-up and conjugate gradients, to the first iterate within the tolerance."""
    spent = 0.0

    def timed(work: Callable, *arguments: object) -> object:
        nonlocal spent
        start = perf_counter()
        result = work(*arguments)
        spent += perf_counter() - start
        return result

    def dot(left: np.ndarray, right: np.ndarray) -> float:
        return WORLD.allreduce(left @ right)

    def through(operation: Callable[[], None], values: np.ndarray) -> np.ndarray:
        result = np.empty_like(values)
        solver.put(values)
        WORLD.barrier()
        timed(operation)
        solver.get(result)
        WORLD.barrier()
        return result

    WORLD.barrier()
    timed(solver.set_up, options)
    u, direction, residual, rho = np.zeros_like(load), np.zeros_like(load), load.copy(), np.inf
    while WORLD.allreduce(spent, MPI.MAX) < limit:
        correction = through(solver.cycle, residual)
        previous, rho = rho, timed(dot, residual, correction)
        direction = timed(daxpy, direction, correction, len(u), rho / previous)
        image = through(solver.multiply, direction)
        length = rho / timed(dot, direction, image)
        timed(daxpy, direction, u, len(u), length)
        timed(daxpy, image, residual, len(u), -length)
        if dot(u - truth, u - truth) <= tolerance**2 * dot(truth, truth):
            break
    else:
        spent = np.inf
    solver.free()
    return WORLD.allreduce(spent, MPI.MAX)
