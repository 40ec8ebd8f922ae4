"""What to try next, from what a run's figures show."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from tercet.runs.folder import Plan


def advice(plan: Plan, result: dict[str, Any], rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    recipe, verdict = plan.recipe, result["verdict"]
    if recipe.method.kind == "adapted":
        if not any(item.labels for item in plan.items):
            yield "Label a few files of each kind, and tercet evaluate scores it beside its start."
        yield "Put it to work: tercet embed, and then tercet search."
        return
    losses = [row["loss"] for row in rows if row["loss"] is not None]
    if verdict["learned"] is None:
        yield "Add recordings, so that some can be held out; or score the run on labelled files with tercet evaluate."
    if verdict.get("collapsed"):
        yield f"Start a new run at a lower rate: --set optimiser.lr={recipe.optimiser.lr / 4:.2g}."
    elif verdict["learned"] is False and result["steps"] < 300:
        yield f"Train for longer: {result['steps']} steps are very few. Repeat the command with a greater length."
    elif (
        verdict["learned"] is False
        and len(losses) > 3
        and statistics.mean(losses[-3:]) > losses[0] - 0.05 * abs(losses[0])
    ):
        rate = recipe.optimiser.lr or 1e-3
        yield f"The loss hardly fell. Try --set optimiser.lr={rate * 4:.2g}, and also {rate / 4:.2g}."
    elif verdict["learned"] is False:
        yield "The loss fell, but held-out files gained nothing. More recordings, and more varied ones, help most."
    if recipe.init is None and len(plan.items) < 20_000:
        yield "Leave out --recipe, --size and --set, to adapt a download. With little data, that is the largest gain."
    if recipe.method.kind in ("crisscross", "mvma", "dino") and len(plan.items) < 20_000:
        yield "Try --recipe tercet, which is made for small collections."
    if rows and (wait := statistics.median(row["data_wait"] for row in rows)) > 0.5:
        yield f"Training waited for data {wait:.0%} of the time. If cores are idle, raise --workers."
    if result["skipped"] > 0.1 * len(plan.items):
        yield f"{result['skipped']} files were skipped. tercet check says why."
    if not any(item.labels for item in plan.items):
        yield "Label a few files of each kind, and tercet evaluate gives an accuracy, and a classifier for the rest."
    if verdict["learned"]:
        yield "Put it to work: tercet embed, and then tercet search."
