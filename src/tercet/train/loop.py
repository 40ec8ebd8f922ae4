"""The training loop."""

import functools
import math
import signal
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import torch

from tercet.errors import TrainingError
from tercet.methods.base import Clock
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import Model
from tercet.runtime import ranks
from tercet.runtime.console import progress, say
from tercet.runtime.hardware import explaining_memory_errors, keeping_random_state
from tercet.runtime.signals import deferring_signals
from tercet.train.checkpoint import load_checkpoint, save_checkpoint
from tercet.train.health import Health
from tercet.train.journal import Journal
from tercet.train.prefetch import Feed, overlapped
from tercet.train.sizing import check_batch
from tercet.train.step import Stepper

_LESS_MEMORY = "Start a new run with a lower --batch-size, or split each batch with --set train.accumulate=2."
_MOST_SKIPPED = 5  # steps in a row; more are no bad batch, but a run that has diverged


type Callback = Callable[[dict[str, float]], object]


class Watchers(NamedTuple):
    scores: Callable[[], dict[str, float]]  # for `train.score_every`
    callback: Callback | None  # which the first rank gives each logged row


def fit(
    model: Model, feed: Feed, steps_per_epoch: float, run: RunFolder, device: torch.device, watchers: Watchers
) -> dict[str, float]:
    """Train to the recipe's last step, from the run's checkpoint if it has one. Returns the last logged row."""
    train = model.recipe.train
    assert train.steps and train.batch_size
    check_batch(train)
    with explaining_memory_errors(_LESS_MEMORY):
        stepper, health = Stepper(model.method, model.recipe, device), Health(model.recipe)
    feed = overlapped(feed, device)
    row: dict[str, float] = {"step": 0, "seconds": 0.0}
    if state := ranks.first(lambda: load_checkpoint(run.path)):
        model.method.load_state_dict(state["weights"])
        stepper.optimiser.inner.load_state_dict(state["optimiser"])
        row = state["row"]
        say(f"Resuming from step {row['step']}.")
    first = saved = int(row["step"])
    stages = model.recipe.optimiser.cycles if getattr(model.recipe.method, "in_sequence", False) else 0
    stage_length = stages and math.ceil(train.steps / stages)
    with (
        deferring_signals() as received,
        closing(Journal(run.path, first, model.recipe)) as journal,
        closing(feed.batches(first)) as batches,
        progress("Training", train.steps, first) as bar,
        explaining_memory_errors(_LESS_MEMORY),
        stepper.running(),
        keeping_random_state(device),
    ):
        logged_at = saved_at = time.perf_counter()
        waited, skipped = feed.waited, 0
        for step in range(first + 1, train.steps + 1):
            output = stepper(batches, Clock(step - 1, train.steps, steps_per_epoch))
            bar.advance()
            stopping, due = ranks.either(bool(received), time.perf_counter() - saved_at >= train.save_every)
            saving = stopping or due or step == train.steps
            scoring = train.score_every and (step % train.score_every == 0 or step == train.steps)
            if stage_length and (step % stage_length == 0 or step == train.steps):
                run.save_stage(model, math.ceil(step / stage_length))
            if not (saving or scoring or step == first + 1 or step % train.log_every == 0):
                continue
            losses = {name: ranks.mean(value).item() for name, value in {"loss": output.loss, **output.terms}.items()}
            if (now_skipped := int(stepper.skipped)) > skipped:
                say(f"Skipped {now_skipped - skipped} of the steps up to {step}: their gradient was not finite.")
                losses = {name: x if math.isfinite(x) else row.get(name, x) for name, x in losses.items()}
                skipped = now_skipped
            elapsed = time.perf_counter() - logged_at
            row = {
                "step": step,
                **losses,
                "lr": stepper.rate,
                "samples_per_s": (step - row["step"]) * train.batch_size / elapsed,
                "data_wait": (feed.waited - waited) / elapsed,
                "seconds": row["seconds"] + elapsed,
            }
            logged_at, waited = logged_at + elapsed, feed.waited
            bar.note = f"loss {row['loss']:.3f}  {row['samples_per_s']:.1f} samples/s  data wait {row['data_wait']:.0%}"
            weights = model.method.state_dict()
            try:
                stuck = stepper.skipped_in_a_row >= min(_MOST_SKIPPED, -(-train.steps // 2))
                finite = not stuck and (
                    not saving or bool(torch.stack([w.isfinite().all() for w in weights.values()]).all())
                )
                health.check(row, output.embeddings, finite)
                if scoring:
                    row |= {f"score/{name}": value for name, value in watchers.scores().items()}
                    logged_at = time.perf_counter()  # which is no part of the steps' time
            except TrainingError as error:
                kept = f"The checkpoint of step {saved} is kept." if saved else "No checkpoint had been saved yet."
                raise TrainingError(f"{error} {kept}") from None
            finally:
                journal.write(row)
            if saving and ((health.good and not stepper.skipped_in_a_row) or step == train.steps):
                state = {"weights": weights, "optimiser": stepper.optimiser.inner.state_dict(), "row": row}
                ranks.first(functools.partial(save_checkpoint, run.path, state))
                run.save_model(model)
                saved, saved_at = step, time.perf_counter()
            if watchers.callback and ranks.rank() == 0:
                watchers.callback(dict(row))
            if stopping:
                say(f"Stopped, and saved up to step {saved}. Run the same command again to resume.")
                received.append(signal.SIGTERM)  # for a rank that was not sent one itself
                break
    return row
