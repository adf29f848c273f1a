"""An equation that the user names as `file.py:function`."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from selfcompose.core.errors import InputError
from selfcompose.equations.system import Residual


def equation_from(given: Residual | str) -> Residual:
    """This runs the file. So the name must come from the user, and never from a stored file."""
    if callable(given):
        return given
    file, _, name = str(given).rpartition(":")
    path = Path(file).resolve()
    if path.suffix != ".py" or not name.isidentifier():
        raise InputError(
            f"the equation must be a function, or like file.py:function, not {given!r}"
        )
    if not path.is_file():
        raise InputError(f"{file}: there is no such file")
    spec = spec_from_file_location(f"_selfcompose_equation_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    # As when Python runs a script, the file may import its neighbours.
    sys.path.insert(0, str(path.parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{file}: failed to run: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
    if not callable(function := getattr(module, name, None)):
        raise InputError(f"{file}: has no function '{name}'")
    return function
