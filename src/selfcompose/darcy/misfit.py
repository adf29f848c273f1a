"""The error for data that do not obey Darcy's equation."""

from selfcompose.core.errors import MisfitError, keyword


def misfit(error: float) -> MisfitError:
    """The error to raise when `darcy-mg` is left with this relative error."""
    return MisfitError(
        f"these data do not fit -div(a grad u) = f with zero on the boundary (a relative error "
        f"of {error:.2g} remains); use a general model, such as {keyword('model', 'unet-self')}"
    )
