"""Self-composing neural operators: one block, applied again and again like an iterative solver."""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi load on first use, so the command line starts without importing torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
