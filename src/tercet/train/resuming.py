"""Whether a command may carry on an existing run, and with which files."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from tercet.catalog.items import Item, Items, made_usable
from tercet.catalog.ranges import ranges_of
from tercet.catalog.scanning import scan
from tercet.errors import TercetError
from tercet.recipes.loading import differences
from tercet.recipes.settings import Recipe
from tercet.runs.folder import Plan, RunFolder
from tercet.runtime.console import say
from tercet.runtime.identity import code_identity
from tercet.train.sizing import count_steps

_LENGTH = {"train.steps", "train.epochs", "train.minutes", "train.step_range"}
# These change no step. The last three only chose the files, or say how the finished model is to read one.
_PACES = {"log_every", "score_every", "save_every"}
_HARMLESS = {"name", *(f"train.{key}" for key in _PACES), "train.deduplicate", "picture.framing", "picture.stride"}


def carry_on(run: RunFolder, plan: Plan, requested: Recipe, roots: dict[str, Path], workers: int | None) -> Plan:
    """The plan to go on with. Anything but a greater length for a finished run is refused."""
    # A value that the run chose for itself may also be asked for by name.
    chosen = differences(plan.recipe, requested)
    changes = {key: pair for key, pair in differences(plan.requested, requested).items() if key in chosen}
    if others := [key for key in changes if key not in _LENGTH | _HARMLESS]:
        _refuse(run, {key: (chosen[key][0], changes[key][1]) for key in others})
    if plan.code not in ("", code_identity(plan.requested)):
        say("The code has changed since this run began. For a run by this code alone, give --out a new folder.")
    plan = _with_files_as_they_are(run, plan, roots, workers)
    recipe = plan.recipe.with_training(**requested.train.model_dump(include=_PACES))
    if _LENGTH & set(changes):
        length = {key: getattr(requested.train, key) for key in (name.removeprefix("train.") for name in _LENGTH)}
        done, result = recipe.train.steps or 0, run.read_result(plan)
        longer = recipe.with_training(**length)
        steps = count_steps(longer, len(plan.items), result["seconds"] / done if result else 1.0)
        if steps != done:
            if not result or steps < done:
                why = "A run cannot be shortened." if result else "Finish it first; then it can be trained further."
                _refuse(run, {key: pair for key, pair in changes.items() if pair[1] is not None}, f" {why}")
            say(f"Training the finished run further, from {done} to {steps} steps.")
            run.keep_finished(done)
            recipe = longer.with_training(steps=steps)
            plan = dataclasses.replace(plan, requested=plan.requested.with_training(**length))
    return dataclasses.replace(plan, recipe=recipe)


def _refuse(run: RunFolder, changes: dict[str, tuple[object, object]], why: str = "") -> None:
    named = [
        f"{key} is {str('unset' if old is None else old)[:80]} there, not {str(new)[:80]}"
        for key, (old, new) in changes.items()
    ]
    more = f"; and {len(named) - 3} more" if len(named) > 3 else ""
    raise TercetError(
        f"{run.path} holds a run with a different recipe: {'; '.join(named[:3])}{more}.{why} "
        "Repeat its command to resume it, or give --out a new folder."
    )


def _with_files_as_they_are(run: RunFolder, plan: Plan, roots: dict[str, Path], workers: int | None) -> Plan:
    """The same items, wherever their folder is now. A lost file keeps its place, so the order stays the same."""
    if roots.keys() != plan.roots.keys():
        facets = ", ".join(filter(None, plan.roots)) or "none"
        raise TercetError(f"{run.path} holds a run on other data; its facets are: {facets}. Give --out a new folder.")
    old, recipe, changed = Items.joined([plan.items, plan.held_out, plan.for_teachers]), plan.recipe, {}
    for name, root in roots.items():
        before = old.of_facet(name)
        after = scan(root, before, workers, ranges=ranges_of(before))
        differs = before.differs(after)
        pairs = list(zip(before[differs], after[differs], strict=True))
        others = sum(was.fingerprint not in now.fingerprints for was, now in pairs)
        if root != plan.roots[name] and 2 * others >= len(before):
            raise TercetError(f"{run.path} holds a run on different data: {plan.roots[name]}. Give --out a new folder.")
        for was, now in pairs:
            modalities = ("video",) if was.info.still else recipe.modalities
            kept, obstacle = made_usable(now, modalities, was.info.still, recipe.method.takes_either)
            if not obstacle:
                changed[was] = kept

    def updated(items: Sequence[Item]) -> Sequence[Item]:
        return [changed.get(item, item) for item in items] if changed else items

    if roots == plan.roots and not changed:
        return plan
    return dataclasses.replace(
        plan,
        roots=roots,
        items=updated(plan.items),
        held_out=updated(plan.held_out),
        for_teachers=updated(plan.for_teachers),
    )
