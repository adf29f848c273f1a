"""A run's log in TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from selfcompose.core.errors import needing_extra
from selfcompose.training.record import Check

_SHOWN = ("loss", "validation_error", "learning_rate", "depth")


@contextmanager
def logging_to_tensorboard(folder: Path) -> Iterator[Callable[[Check], None]]:
    """Yields a callback for `fit`."""
    with needing_extra("tensorboard"):
        from torch.utils.tensorboard import SummaryWriter

    with ExitStack() as stack:
        # Opened late, since a folder with contents but no state could not be resumed.
        writer = cache(lambda: stack.enter_context(SummaryWriter(str(folder), flush_secs=10)))

        def show(check: Check) -> None:
            for name in _SHOWN:
                writer().add_scalar(name, getattr(check, name), check.step)

        yield show
