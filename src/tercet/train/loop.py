"""The training loop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch

from tercet.console import progress, say
from tercet.errors import TercetError, TrainingError
from tercet.methods.base import Clock
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import Model, save_model
from tercet.train.checkpoint import load_checkpoint, save_checkpoint
from tercet.train.health import Health
from tercet.train.journal import Journal
from tercet.train.prefetch import Feed, overlapped
from tercet.train.step import Stepper


def fit(model: Model, feed: Feed, steps_per_epoch: float, run: RunFolder, device: torch.device) -> dict[str, float]:
    """Train to the recipe's last step, from the run's checkpoint if it has one. Returns the last logged row."""
    train = model.recipe.train
    assert train.steps and train.batch_size
    stepper, health = Stepper(model.method, model.recipe, device), Health(model.recipe)
    feed = overlapped(feed, device)
    row: dict[str, float] = {"step": 0, "seconds": 0.0}
    if state := load_checkpoint(run.path):
        model.method.load_state_dict(state["weights"])
        stepper.optimiser.inner.load_state_dict(state["optimiser"])
        row = state["row"]
        say(f"Resuming from step {row['step']}.")
    first = saved = int(row["step"])
    with (
        closing(Journal(run.path, first)) as journal,
        closing(feed.batches(first)) as batches,
        progress("Training", train.steps, first) as bar,
        _deferring_signals() as received,
        _explaining_memory_errors(),
        torch.random.fork_rng([device] if device.type == "cuda" else []),
    ):
        logged_at = saved_at = time.perf_counter()
        waited = feed.waited
        for step in range(first + 1, train.steps + 1):
            output = stepper(batches, Clock(step - 1, train.steps, steps_per_epoch))
            bar.advance()
            leaving = bool(received) or step == train.steps
            saving = leaving or time.perf_counter() - saved_at >= train.save_every
            if not (saving or step == first + 1 or step % train.log_every == 0):
                continue
            losses = {name: value.item() for name, value in {"loss": output.loss, **output.terms}.items()}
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
                health.check(row, output.embeddings, not saving or all(w.isfinite().all() for w in weights.values()))
            except TrainingError as error:
                kept = f"The checkpoint of step {saved} is kept." if saved else "No checkpoint had been saved yet."
                raise TrainingError(f"{error} {kept}") from None
            finally:
                journal.write(row)
            if saving and (health.good or step == train.steps):
                save_checkpoint(
                    run.path, {"weights": weights, "optimiser": stepper.optimiser.inner.state_dict(), "row": row}
                )
                save_model(run.model, model)
                saved, saved_at = step, time.perf_counter()
            if received:
                say(f"Stopped, and saved up to step {saved}. Run the same command again to resume.")
                break
    return row


@contextmanager
def _deferring_signals() -> Iterator[list[int]]:
    """Hold back the first Ctrl-C or SIGTERM until the block ends, so that it can save."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers}

    def note(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, handlers[signal.Signals(number)])

    for number in numbers:
        if handlers[number] != signal.SIG_IGN:
            signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # if the caller's own handler let it pass: the run is still unfinished


@contextmanager
def _explaining_memory_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise TercetError(
            "The device ran out of memory. Start a new run with a lower --batch-size, "
            "or split each batch with --set train.accumulate=2."
        ) from error
