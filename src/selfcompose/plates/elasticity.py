"""Plane stress in the unit square under an even pull on its left and right sides, by scikit-fem."""

from typing import Any

import numpy as np
import skfem
from skfem.helpers import ddot, sym_grad, trace

from selfcompose.io.arrays import Values

POISSON = 0.3
"""Poisson's ratio, as for steel. Young's modulus and the pull are one."""
_SHEAR, _LAME = 1 / (2 + 2 * POISSON), POISSON / (1 - POISSON**2)


def stretch(points: Values, triangles: Values) -> tuple[Values, Values]:
    """The displacement and the von Mises stress at the nodes, from quadratic elements.

    The plate is free, so its mean displacement and its mean rotation are taken to be zero.
    """
    mesh = skfem.MeshTri(points.T.copy(), triangles.T.copy())
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTriP2()), intorder=2)
    pulled = basis.boundary(lambda x: (x[0] == 0) | (x[0] == 1))
    load = skfem.LinearForm(lambda v, w: v[0] * w.n[0]).assemble(pulled)
    # The load is in balance, so holding two corners takes no force.
    first, second = (
        np.linalg.norm(points - corner, axis=1).argmin() for corner in ((0, 0), (1, 0))
    )
    held = np.append(basis.nodal_dofs[:, first], basis.nodal_dofs[1, second])
    solution = skfem.solve(*skfem.condense(_stiffness.assemble(basis), load, D=held))
    field = basis.interpolate(solution)

    def mean(values: Values) -> Values:
        return np.asarray((values * basis.dx).sum(axis=(-2, -1)) / basis.dx.sum())

    rotation = mean(field.grad[1, 0] - field.grad[0, 1]) / 2
    arm = points - mean(np.asarray(basis.global_coordinates()))
    rigid = mean(np.asarray(field)) + rotation * arm[:, ::-1] * (-1, 1)
    (xx, xy), (_, yy) = sym_grad(field)
    linear, swelling = basis.with_element(skfem.ElementTriP1()), _LAME * (xx + yy)
    stresses = 2 * _SHEAR * xx + swelling, 2 * _SHEAR * yy + swelling, 2 * _SHEAR * xy
    xx, yy, xy = map(linear.project, stresses)
    return solution[basis.nodal_dofs].T - rigid, np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2)


@skfem.BilinearForm
def _stiffness(u: Any, v: Any, _: Any) -> Any:
    strain, test = sym_grad(u), sym_grad(v)
    return 2 * _SHEAR * ddot(strain, test) + _LAME * trace(strain) * trace(test)
