"""On several ranks: one command after another, and what each leaves behind of its process groups."""

import gc
from pathlib import Path

from helpers import QUICK
from torch import distributed

import tercet
from tercet.errors import TrainingError

OPTIONS = QUICK | {"recipe": "tercet", "set": {"method.teachers": "none"}}


def gloo_threads():
    return sum("gloo_runloop" in path.read_text() for path in Path("/proc/self/task").glob("*/comm"))


def after_each_command(scenes, run):
    gc.disable()  # a collection that came by chance would hide a group that a cycle holds
    tercet.pretrain(scenes, run, steps=2, **OPTIONS)
    threads = {"pretrain": gloo_threads()}
    tercet.evaluate(run, scenes, modality="audio", control=False, workers=0)
    threads["evaluate"] = gloo_threads()
    try:
        tercet.pretrain(scenes, run, steps=2, seed=1, **OPTIONS)
    except tercet.TercetError:
        threads["refused"] = gloo_threads()
    try:
        diverging = OPTIONS | {"set": OPTIONS["set"] | {"optimiser.lr": 1e30}}
        tercet.pretrain(scenes, f"{run}-diverged", steps=6, **diverging)
    except TrainingError:  # whose traceback reaches the model
        threads["diverged"] = gloo_threads()
    used = distributed.group.WORLD._get_sequence_number_for_group()
    before, _ = gloo_threads(), distributed.new_group()
    distributed.barrier()  # by when its threads have their names
    return {"threads": threads, "of a group": gloo_threads() - before, "uses of the default group": used}
