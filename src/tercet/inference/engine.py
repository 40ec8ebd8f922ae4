"""From stretches to networks' outputs, in three stages: `decoded`, `prepared` and `encoded`.

Workers decode a few stretches at a time, and their windows are joined into batches as they come. So memory does not
grow with the number or the length of the files, and neither of those decides how large a batch is.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.augment.pictures import PicturePipeline
from tercet.augment.sounds import SoundPipeline
from tercet.inference.reading import Read, Stores, jobs_of, read_job
from tercet.inference.stretches import Stretch, Windows
from tercet.runtime import ranks
from tercet.runtime.hardware import download, own_threads, thread_pool, upload
from tercet.runtime.pool import run_all

type Network = Callable[[Tensor], Tensor]  # from a model's input for some windows to [windows, D]
type Networks[Key] = Mapping[Key, tuple[str, Network]]  # each with its modality
type Job = list[tuple[Stretch, Read]]
type Result[Key] = tuple[Stretch, dict[Key, Tensor] | str]

_VALUES_PER_PASS = {"cpu": 1_000_000, "cuda": 40_000_000}
_ON_OTHER_DEVICES = 10_000_000


def _in_passes(network: Network, x: Tensor) -> Tensor:
    parts = x.split(max(1, _VALUES_PER_PASS.get(x.device.type, _ON_OTHER_DEVICES) // x[0].numel()))
    return torch.cat([network(part) for part in parts]).float()


def in_passes(network: Network, x: Tensor) -> Tensor:
    """[B, D] on the CPU, from passes that are small enough for the device."""
    return _in_passes(network, x).cpu()


def _side_by_side(network: Network, x: Tensor) -> Tensor:
    """On a CPU, each thread takes rows of its own.

    Threads that share a pass wait for one another at every layer, and a reader may hold the core of any of them.
    """
    run, threads = torch.no_grad()(partial(_in_passes, network)), own_threads()
    if not x.is_cpu or (count := min(threads, len(x))) == 1:
        return run(x)
    with thread_pool(count, threads // count) as pool:
        return torch.cat(list(pool.map(run, x.tensor_split(count))))


@dataclass(frozen=True)
class Engine:
    plan: Windows
    stores: Stores
    device: torch.device
    workers: int | None

    def decoded(self, stretches: Iterable[Stretch], share: slice = slice(None)) -> Iterator[Job]:
        """Job after job; or one rank's `share` of them."""
        jobs = itertools.islice(jobs_of(self.plan, stretches), share.start, None, share.step)
        ahead = list(itertools.islice(jobs, 2))  # starting workers does not pay for one job
        workers = self.workers if len(ahead) > 1 else 0
        return run_all(partial(read_job, self.plan, self.stores), itertools.chain(ahead, jobs), workers)

    def prepared(self, job: Job) -> Iterator[tuple[str, list[int], Tensor]]:
        """Batches of a model's input: each with its modality, and the places in `job` that its windows came from."""
        alike: dict[tuple[str, object], dict[int, Any]] = defaultdict(dict)  # sounds may differ in length
        for place, (stretch, windows) in enumerate(job):
            if not isinstance(windows, str):
                alike[stretch.modality, windows.shape[1:]][place] = windows
        for (modality, _), arrays in alike.items():
            rng = np.random.default_rng([self.plan.seed, job[0][0].seed, 2])
            yield modality, list(arrays), self._pipelines[modality](upload(list(arrays.values()), self.device), rng)

    def encoded[Key: Hashable](self, networks: Networks[Key], stretches: Iterable[Stretch]) -> Iterator[Result[Key]]:
        """Each stretch in order, with its networks' outputs [windows, D] on the CPU, or the reason why it has none.

        All networks share one decoding. Ranks share the work, and each gets all the results.
        """

        batches = self._batched(self.decoded(stretches, slice(ranks.rank(), None, ranks.count())))
        begun = (self._encode(networks, jobs) for jobs in batches)
        if self.device.type == "cuda":  # which then has the next batch to work on, while this one's results are used
            begun = (now for now, _ in itertools.pairwise(itertools.chain(begun, [iter(())])))
        return itertools.chain.from_iterable(ranks.in_turn(itertools.chain.from_iterable(begun)))

    def _batched(self, jobs: Iterator[Job]) -> Iterator[list[Job]]:
        """Enough jobs to keep the device busy. Random ones go alone, so that their draws depend on nothing else."""
        enough = 0 if self.plan.random else _VALUES_PER_PASS.get(self.device.type, _ON_OTHER_DEVICES)
        enough *= own_threads() if self.device.type == "cpu" else 1
        batch, values = [], 0
        for job in jobs:
            batch.append(job)
            values += sum(self.plan.values(stretch) for stretch, _ in job)
            if values >= enough:
                yield batch
                batch, values = [], 0
        if batch:
            yield batch

    def _encode[Key: Hashable](self, networks: Networks[Key], jobs: list[Job]) -> Iterator[list[Result[Key]]]:
        """Gives the device its work now. Only iterating over the jobs' results waits for it."""
        reads, coming = list(itertools.chain(*jobs)), []
        for modality, places, x in self.prepared(reads):
            for key, (its_modality, network) in networks.items():
                if its_modality == modality:
                    coming.append((key, places, download(_side_by_side(network, x))))

        def by_job() -> Iterator[list[Result[Key]]]:
            outputs: list[dict[Key, Tensor]] = [{} for _ in reads]
            for key, places, arrived in coming:
                for place, rows in zip(places, arrived().split([len(reads[p][1]) for p in places]), strict=True):
                    outputs[place][key] = rows
            pairs = zip(reads, outputs, strict=True)
            results = ((stretch, read if isinstance(read, str) else rows) for (stretch, read), rows in pairs)
            yield from (list(itertools.islice(results, len(job))) for job in jobs)

        return by_job()

    @cached_property
    def _pipelines(self) -> dict[str, PicturePipeline | SoundPipeline]:
        pipelines: dict[str, PicturePipeline | SoundPipeline] = {}
        if picture := self.plan.picture:
            pipelines["video"] = PicturePipeline(picture, self.plan.pipeline or {}, self.device)
        if sound := self.plan.sound:
            pipelines["audio"] = SoundPipeline(sound, sound.augment if self.plan.random else None, self.device)
        return pipelines
