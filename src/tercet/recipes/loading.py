"""From a name or a YAML file, a size and overrides to a checked recipe."""

import contextlib
import copy
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from tercet.errors import TercetError, suggest
from tercet.recipes import plugged
from tercet.recipes.methods import Paired
from tercet.recipes.settings import Recipe, Size
from tercet.runtime import plugins

Tree = dict[str, Any]
Overrides = Mapping[str, object] | Sequence[str]

HERE = Path(__file__).parent
_PRESETS = HERE / "presets"
CASES = (
    "pictures",
    "sounds",
    "pretrained",
)  # a folder of pictures, one of sounds, and a start from a trained ResNet or the like
_LARGEST_FILE, _MOST_VALUES = 16 << 20, 1_000_000
LENGTHS = ("steps", "minutes", "epochs")


def names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def load_recipe(
    recipe: str | os.PathLike[str],
    size: str = "auto",
    overrides: Overrides = (),
    auto: Size = "tiny",
    cases: Sequence[str] = (),
) -> Recipe:
    """A size of "auto" means the one that the recipe names itself, or else `auto`. `cases` are those that hold."""
    sizes = ("auto", *get_args(Size))
    if (size := size.lower()) not in sizes:
        raise TercetError(f"There is no size '{size}'. {suggest(size, sizes)}")
    layers = _with_bases(str(recipe), Path(), ())
    if size == "auto":
        size = next((layer["size"] for layer in reversed(layers) if layer.get("size") in sizes[1:]), auto)
    tree: Tree = {"pipelines": read_yaml(HERE / "pipelines.yaml")}
    for layer in layers:
        by_size = layer.pop("sizes", None) or {}
        if not isinstance(by_size, dict) or not all(k in sizes and isinstance(v, dict) for k, v in by_size.items()):
            raise TercetError(f"In {recipe}, `sizes` must map tiny, small or paper to settings.")
        if len(by_size) == 0 and layer is layers[0] and layer.get("size", size) != size:
            raise TercetError(f"{recipe} has only the size '{layer['size']}'. Leave out --size.")
        if layer.setdefault("size", size) in sizes:
            layer["size"] = size
        plain = [layer, by_size.get(size, {})]
        by_case = [_cases(part, recipe) for part in plain]
        for changes in [*plain, *(part.get(case, {}) for case in CASES if case in cases for part in by_case)]:
            tree = overlay(tree, changes)
    tree = _with_options(overlay(tree, parse_overrides(overrides)))
    return _tidy(validate(Recipe, tree, f"recipe {recipe}"))


def _with_options(tree: Tree) -> Tree:
    """Plugged parts' defaults are written out, so that a run keeps them if the code's change."""
    tree = copy.deepcopy(tree)
    for name, options, reserved, skipped in plugged.parts_in(tree):
        own = {key: value for key, value in options.items() if key not in reserved}
        checked = validate(plugged.options_of(name, skipped), own, f"the settings of {name}")
        with contextlib.suppress(ValueError):  # a default that is no plain value, such as a class, stays the code's
            own = checked.model_dump(mode="json")
        options |= own
        if "traits" in reserved:
            options["traits"] = {key: getattr(plugins.find(name), key, usual) for key, usual in plugged.TRAITS.items()}
    return tree


def _cases(layer: Tree, recipe: object) -> Tree:
    found = layer.pop("cases", None) or {}
    if not isinstance(found, dict) or not all(key in CASES and isinstance(value, dict) for key, value in found.items()):
        raise TercetError(f"In {recipe}, `cases` must map {', '.join(CASES)} to settings.")
    return found


def _with_bases(name: str, folder: Path, seen: tuple[Path, ...]) -> list[Tree]:
    path = _PRESETS / f"{name.lower()}.yaml" if name.lower() in names() else (folder / name).expanduser()
    if not path.is_file():
        raise TercetError(f"There is no recipe or file '{name}'. {suggest(name, names())}")
    if path.resolve() in seen:
        raise TercetError(f"The recipe {path} is its own base.")
    tree = {"name": path.stem, **read_yaml(path)}
    _anchor_policies(tree.get("pipelines"), path.parent)
    if (base := tree.pop("base", None)) is None:
        if "method" not in tree:
            raise TercetError(f"{path} names no method. Begin it with a line such as `base: crisscross`.")
        return [tree]
    return [*_with_bases(str(base), path.parent, (*seen, path.resolve())), tree]


def _anchor_policies(node: object, folder: Path) -> None:
    """Like `base`, a policy's path is relative to the recipe that names it."""
    if isinstance(node, dict):
        if isinstance(node.get("policy"), str):
            node["policy"] = str(folder / Path(node["policy"]).expanduser())
        for child in node.values():
            _anchor_policies(child, folder)


@functools.lru_cache
def _parsed(text: bytes) -> object:
    """A study reads the same presets for each of its runs, and PyYAML is slow."""
    return yaml.load(text, _NoRepeats)


def read_yaml(path: Path) -> Tree:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise TercetError(f"{path} is past the limit of 16 MB for a recipe.")
        tree = copy.deepcopy(_parsed(path.read_bytes()))
    except (yaml.YAMLError, OSError, RecursionError, ValueError) as error:
        raise TercetError(f"Cannot read {path} as YAML: {' '.join(str(error).split())}") from error
    if not isinstance(tree, dict):
        raise TercetError(f"{path} must hold `key: value` lines.")
    return tree


class _NoRepeats(yaml.SafeLoader):
    """PyYAML would silently drop all but the last of two sections with one name."""

    def construct_document(self, node: yaml.Node) -> Any:
        """Aliases of aliases can make a few lines stand for billions of values."""

        @functools.cache
        def size(part: yaml.Node) -> int:
            if isinstance(part, yaml.ScalarNode):
                return 1
            return 1 + sum(size(x) for entry in part.value for x in (entry if isinstance(entry, tuple) else [entry]))

        if size(node) > _MOST_VALUES:
            raise yaml.YAMLError(f"it is past the limit of {_MOST_VALUES} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


def parse_overrides(overrides: Overrides) -> Tree:
    """`["a.b=1"]` or `{"a.b": 1}` as `{"a": {"b": 1}}`."""
    pairs = list(overrides.items()) if isinstance(overrides, Mapping) else []
    for text in () if isinstance(overrides, Mapping) else [overrides] if isinstance(overrides, str) else overrides:
        key, equals, written = text.partition("=")
        try:
            pairs.append((key.strip(), yaml.safe_load(written)))
        except yaml.YAMLError:
            equals = ""
        if not equals or not written.strip():
            raise TercetError(f"Cannot read the setting '{text}'. Write KEY=VALUE, as in optimiser.lr=0.001.")
    tree: Tree = {}
    for key, value in pairs:
        for part in reversed(key.split(".")[1:]):
            value = {part: value}
        tree = merge(tree, {key.split(".")[0]: value})
    return tree


def merge(base: Tree, changes: Tree) -> Tree:
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged


def overlay(base: Tree, changes: Tree) -> Tree:
    """Merge, where a new length of training replaces the old one whatever its unit."""
    if isinstance(train := changes.get("train"), dict) and any(train.get(unit) is not None for unit in LENGTHS):
        base = merge(base, {"train": dict.fromkeys([*LENGTHS, "step_range"])})
    for part in ("picture", "sound"):  # a model that is named is meant as it is, not at the width of the one before
        new, old = changes.get(part), base.get(part)
        if isinstance(new, dict) and isinstance(old, dict) and str(new.get("backbone")).startswith(("timm/", "lgd/")):
            base = base | {part: {key: value for key, value in old.items() if key not in ("width", "patch")}}
        if isinstance(new, dict) and isinstance(old, dict) and new.get("backbone") not in (None, old.get("backbone")):
            base = base | {part: {key: value for key, value in base[part].items() if key != "options"}}
    new, old = changes.get("method"), base.get("method")
    if isinstance(new, dict) and isinstance(old, dict) and plugins.is_plugged(new.get("kind")):
        base = base if new["kind"] == old.get("kind") else base | {"method": {}}  # which owns its settings
    return merge(base, changes)


def _tidy(recipe: Recipe) -> Recipe:
    """Drop what has no effect, so that it is neither trained nor compared."""
    if isinstance(recipe.method, Paired):
        terms = set(recipe.method.terms(recipe.modalities))
        if len(terms) == 1 and (idle := {"intra_video": "sound", "intra_audio": "picture"}.get(terms.pop())):
            recipe = recipe.model_copy(update={idle: None})
    used = recipe.picture.augment if recipe.picture else ()
    return recipe.model_copy(update={"pipelines": {name: recipe.pipelines[name] for name in used}})


def without(recipe: Recipe, part: str) -> Recipe:
    """The recipe with no "picture", or no "sound"."""
    return _tidy(validate(Recipe, recipe.model_dump() | {part: None}, f"recipe {recipe.name}"))


def validate[Model: BaseModel](model: type[Model], tree: Tree, what: str) -> Model:
    try:
        return model.model_validate(tree)
    except ValidationError as failure:
        error = failure.errors()[0]
    # pydantic puts the tag of a union in the path, where users did not write it.
    keys, node = [], tree
    for key in error["loc"]:
        if isinstance(node, dict) and key not in node and key != error["loc"][-1]:
            continue
        keys.append(str(key))
        node = node.get(key) if isinstance(node, dict) else None  # type: ignore[assignment,arg-type]
    where, context = ".".join(keys), error.get("ctx", {})
    if error["type"] == "extra_forbidden":
        beside = [key for key in _keys(model, error["loc"][:-1]) if key not in ("op", "kind")]
        problem = f"there is no setting '{where}'. {suggest(keys[-1], beside)}"
    elif error["type"] in ("literal_error", "union_tag_invalid"):
        choices = (context.get("expected") or context["expected_tags"]).replace(" or ", ", ").replace("'", "")
        given = context.get("tag", error["input"])
        problem = f"{where} cannot be '{given}'. {suggest(given, choices.split(', '))}"
    else:
        given = "" if isinstance(error["input"], dict) else f" is {error['input']!r}"
        reason = error["msg"].removeprefix("Value error, ").rstrip(".")
        problem = f"{where}{given}: {reason}".removeprefix(": ") + ("" if reason.endswith("?") else ".")
    raise TercetError(f"In {what}, {problem}")


def _keys(annotation: Any, path: tuple[int | str, ...]) -> Iterator[str]:
    """The keys that are valid at `path`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        tag = fields.get("op") or fields.get("kind")
        if tag and path[:1] != (tag.default,):
            return
        path = path[1:] if tag else path
        if not path:
            yield from fields
        elif path[0] in fields:
            yield from _keys(fields[str(path[0])].annotation, path[1:])
    else:
        in_mapping = getattr(annotation, "__origin__", None) is dict
        for inner in get_args(annotation):
            yield from _keys(inner, path[in_mapping:])


def to_yaml(recipe: Recipe) -> str:
    tree, library = recipe.model_dump(mode="json"), read_yaml(HERE / "pipelines.yaml")
    for name, steps in tree["pipelines"].items():  # steps that were dropped must not come back on loading
        steps |= {step: None for step in library.get(name, ()) if step not in steps}
    tree = dict.fromkeys(("name", "size", "seed", "method", "init")) | tree  # these come first
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True, default_flow_style=None)


def flat(tree: Tree, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each value, with its key as `--set` writes it."""
    for key, value in tree.items():
        yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [(f"{prefix}{key}", value)]


def differences(old: Recipe, new: Recipe) -> dict[str, tuple[object, object]]:
    def values(recipe: Recipe) -> dict[str, object]:
        orders = {f"pipelines.{name}": list(steps) for name, steps in recipe.pipelines.items()}  # which matter too
        return orders | dict(flat(recipe.model_dump(mode="json")))

    before, after = values(old), values(new)
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}
