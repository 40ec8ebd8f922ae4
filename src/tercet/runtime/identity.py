"""Which code this is, so that what other code worked out is never taken for its own."""

import functools
import hashlib
import importlib.metadata
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from tercet.runtime import plugins
from tercet.runtime.storage import digest

_PACKAGE = Path(__file__).parents[1]
_SHOWING = ("app", "cli", "index", "reporting", "studies")  # parts that change no weight and no score
_LIBRARIES = ("torch", "timm", "transformers", "av")


def _hashed(files: Iterable[Path]) -> str:
    """Whatever the system's line endings."""
    hashed = hashlib.blake2b(digest_size=12)
    for file in sorted(files):
        hashed.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return hashed.hexdigest()


@functools.cache
def _own() -> str:
    files = [file for kind in ("py", "yaml", "json") for file in _PACKAGE.rglob(f"*.{kind}")]
    counted = (file for file in files if file.relative_to(_PACKAGE).parts[0] not in _SHOWING)
    return digest(_hashed(counted), [importlib.metadata.version(name) for name in _LIBRARIES])


@functools.cache
def _of_plugin(module: ModuleType) -> str:
    if not (module.__file__ and (file := Path(module.__file__)).is_file()):
        return digest(id(module))  # a notebook's, which may change at any time
    return _hashed(file.parent.rglob("*.py") if file.name == "__init__.py" else [file])


def provenance(recipe: object) -> dict[str, str]:
    """What a result and a model file say of the code that made them."""
    return {"tercet_version": importlib.metadata.version("tercet"), "code": code_identity(recipe)}


def code_identity(recipe: object = None) -> str:
    """Of Tercet, its main libraries, and the plugins that the recipe names; without one, all that are allowed."""
    used = {name: each for name, each in plugins.allowed().items() if recipe is None or f"'{name}:" in repr(recipe)}
    return digest(_own(), [_of_plugin(used[name]) for name in sorted(used)])[:12]
