"""The error for data that do not obey Darcy's equation."""

from selfcompose.core.errors import MisfitError


def misfit(error: float) -> MisfitError:
    return MisfitError(
        f"these data do not fit -div(a grad u) = f with zero on the boundary (a relative "
        f"error of {error:.2g} remains); use a general model, such as --model unet-self"
    )
