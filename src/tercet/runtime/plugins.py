"""Users' own code. A name such as `mylab:Twins` finds it only once its module has been allowed, or is installed as an
entry point, so no recipe or model file can import anything by itself."""

import importlib
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from tercet.errors import TercetError, suggest

type Plugins = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

NAME = re.compile(r"[\w.]+:\w+")
_ENTRY_POINTS = "tercet.plugins"
_allowed: dict[str, ModuleType] = {}


def is_plugged(name: object) -> bool:
    return isinstance(name, str) and bool(NAME.fullmatch(name))


def allow(plugins: Plugins) -> None:
    """Each is a module's name, a .py file or a package's folder. Like an import, it holds for the whole process."""
    for plugin in [plugins] if isinstance(plugins, str | os.PathLike) else plugins:
        path = Path(plugin).expanduser().absolute()
        files = (path, path.with_name(f"{path.name}.py"), path / "__init__.py")
        if file := next((each for each in files if each.suffix == ".py" and each.is_file()), None):
            name = file.parent.name if file.name == "__init__.py" else file.stem
            _allowed[name] = _from_file(name, file)
        else:
            _allowed[os.fspath(plugin)] = _by_name(os.fspath(plugin))


def _from_file(name: str, file: Path) -> ModuleType:
    if (module := sys.modules.get(name)) is not None:
        if not (module.__file__ and file.samefile(module.__file__)):
            raise TercetError(f"Another module is called {name} already. Rename {file}.")
        return module
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _by_name(name: str) -> ModuleType:
    lacking = TercetError(f"There is no plugin '{name}'. Give a .py file, or the name of an installed module.")
    if not all(part.isidentifier() for part in name.split(".")):
        raise lacking
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # it is there, and lacks something of its own
            raise
        raise lacking from error


def module_of(name: str) -> ModuleType | None:
    """That of `module:Name`; None if it is not allowed."""
    module = name.partition(":")[0]
    if module not in _allowed:
        for entry in importlib.metadata.entry_points(group=_ENTRY_POINTS, name=module):
            _allowed[module] = entry.load()
    return _allowed.get(module)


def find(name: str) -> Any:
    module_name, _, attribute = name.partition(":")
    if (module := module_of(name)) is None:
        raise TercetError(f"{name} is code from outside Tercet. If you trust it, add --plugin {module_name}.")
    if not callable(found := getattr(module, attribute, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "").startswith(module_name)]
        raise TercetError(f"The plugin {module_name} has no '{attribute}'. {suggest(attribute, own)}")
    return found


def allowed() -> dict[str, ModuleType]:
    return dict(_allowed)


def for_another_process() -> list[str]:
    """What `allow` needs there, to allow the same."""
    return [
        module.__file__ if module.__file__ and module.__name__ == name and "." not in name else module.__name__
        for name, module in _allowed.items()
    ]
