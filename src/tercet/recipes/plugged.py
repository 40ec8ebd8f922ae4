"""The settings of users' own parts, which are their constructors' arguments.

They are checked and filled in when a recipe is loaded. From then on they are plain values, so a worker, or a program
that only opens the model, needs none of that code.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model

from tercet.errors import TercetError
from tercet.runtime import plugins

type Tree = dict[str, Any]

TRAITS = {"views": 2, "multi_view": False, "takes_either": False}  # that a method's class may declare


def options_of(name: str, skipped: int = 0) -> type[BaseModel]:
    """A model of a part's arguments, after the first `skipped`."""
    fields: dict[str, Any] = {}
    for each in list(inspect.signature(plugins.find(name), eval_str=True).parameters.values())[skipped:]:
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            guess = type(each.default) if isinstance(each.default, int | float | str) else Any
            kind = guess if each.annotation is each.empty else each.annotation
            fields[each.name] = kind, ... if each.default is each.empty else each.default
    config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, protected_namespaces=())
    return create_model(name, __config__=config, **fields)


def built(name: str, options: Tree, *given: object) -> Any:
    """The part itself. `given` come before its options."""
    try:
        checked = options_of(name, len(given)).model_validate(options)
    except ValueError as error:
        raise TercetError(f"{name} no longer takes the settings that were stored for it, {options}.") from error
    return plugins.find(name)(*given, **dict(checked))


def _section(tree: object, *keys: str) -> Tree:
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree if isinstance(tree, dict) else {}


def parts_in(tree: Tree) -> Iterator[tuple[str, Tree, set[str], int]]:
    """Each plugged part's name, the dict that has its options, the keys of that which are Tercet's own, and the
    number of arguments that Tercet gives it."""
    if plugins.is_plugged(kind := (method := _section(tree, "method")).get("kind")):
        yield str(kind), method, {"kind", "traits"}, 1
    for section in (_section(tree, "picture"), _section(tree, "sound")):
        if plugins.is_plugged(section.get("backbone")):
            section["options"] = section.get("options") or {}
            yield section["backbone"], _section(section, "options"), set(), 0
    more = _section(tree, "sound").get("more_augment")
    sounds = [_section(tree, "sound", "augment"), *(more if isinstance(more, list) else ())]
    pipelines = [_section(each, key) for each in sounds for key in ("waveform", "spectrogram")]
    for pipeline in [*pipelines, *(_section(tree, "pipelines", name) for name in _section(tree, "pipelines"))]:
        for key, step in pipeline.items():
            if isinstance(step, dict) and plugins.is_plugged(name := step.get("op", key)):
                yield name, step, {"op", "p"}, 0
