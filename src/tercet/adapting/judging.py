"""Which candidate to hand over. The start stays unless there is a reason to expect better of another."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tercet.adapting.candidates import Candidate
from tercet.adapting.outputs import Setting, having, in_time
from tercet.catalog.items import Item
from tercet.catalog.splits import FEWEST
from tercet.evaluation.metrics import hits
from tercet.evaluation.neighbours import knn_scores
from tercet.evaluation.verdict import compare
from tercet.loading.metadata import targets_of
from tercet.recipes.settings import SECTIONS

# The mean cosine above which files are foreign to a download, and fitting gains. DINOv2's is 0.05 to 0.25 on everyday
# scenes, and 0.45 to 0.95 on specialist ones. CLAP's is 0.3 on everyday sounds, and 0.75 or more on spoken words.
CROWDED = {"video": 0.35, "audio": 0.5}
FEWEST_FILES = 30  # to tell that by, and to fit pictures on
FEWEST_SOUNDS = 300  # a whitening that is fitted on fewer loses to its start
_QUERIES, _BANK, _NEIGHBOURS = 150, 300, 10


class Choice(NamedTuple):
    candidate: Candidate
    reason: str
    score: dict[str, Any] | None = None  # of that candidate, or of the best that lost, beside the start
    is_labelled: bool = False  # whether that score is from labels


class Trial(NamedTuple):
    name: str
    queries: list[Item]
    bank: list[Item]


def labelled_trial(setting: Setting, modality: str) -> Trial | None:
    """Held-out items ask the others. With few labels all of them ask, and none hears from its own source."""
    bank, queries = ([i for i in having(each, modality) if i.labels] for each in (setting.items, setting.held_out))
    if len({item.source for item in queries}) < 5 * FEWEST and len(bank) <= _BANK:
        queries = bank = queries + bank
    if len({item.source for item in queries}) < FEWEST or len({item.labels for item in bank}) < 2:
        return None
    return Trial(f"{SECTIONS[modality]} k-NN", queries[:_QUERIES], bank[:_BANK])


def _right_labels(candidate: Candidate, trial: Trial) -> Tensor:
    classes = sorted({label for item in (*trial.bank, *trial.queries) for label in item.labels})
    bank, known, votes = candidate.embed(trial.bank), targets_of(trial.bank, classes), []
    for item, row in zip(trial.queries, candidate.embed(trial.queries), strict=True):
        others = torch.tensor([other.source != item.source for other in trial.bank])
        votes.append(knn_scores(row[None], bank[others], known[others]))
    return hits(torch.cat(votes), targets_of(trial.queries, classes)) / 100


def _alike_sounds(candidate: Candidate, sound: Candidate, trial: Trial) -> Tensor:
    """How the sounds of each query's nearest pictures rank among all, by likeness to its own. Chance is a half."""
    seen, heard = (
        functional.normalize(each.embed(trial.queries)) @ functional.normalize(each.embed(trial.bank)).T
        for each in (candidate, sound)
    )
    ranks = heard.argsort(1).argsort(1) / (heard.shape[1] - 1)
    return ranks.gather(1, seen.topk(min(_NEIGHBOURS, heard.shape[1] // 2)).indices).mean(1)


def _read(trial: Trial, candidates: Sequence[Candidate], setting: Setting) -> Trial:
    """As much of it as there is time for."""
    outputs = [candidate.outputs for candidate in candidates]
    queries = in_time(trial.queries, setting.after(0.4), *outputs)
    return Trial(trial.name, queries, in_time(trial.bank, setting.after(0.9), *outputs))


def _against_start(trial: Trial, results: Sequence[Tensor], place: int) -> dict[str, Any]:
    return compare(trial.name, [results[place], results[0]], [item.source for item in trial.queries], {})


def by_labels(candidates: Sequence[Candidate], trial: Trial, is_crowded: bool, setting: Setting) -> Choice:
    """The start is the first candidate. Where it is at home, another must be clearly better."""
    trial = _read(trial, candidates, setting)
    results = [_right_labels(candidate, trial) for candidate in candidates]
    best = max(range(1, len(candidates)), key=lambda place: float(results[place].mean()))
    score = _against_start(trial, results, best)
    if score["outcome"] == "better":
        return Choice(candidates[best], "it beats the start on the labelled files", score, True)
    if is_crowded and score["trained"] > score["untrained"]:
        return Choice(candidates[best], "it is ahead on the labelled files, within the noise", score, True)
    return Choice(candidates[0], "nothing beats it on the labelled files", score, True)


def sounding_trial(setting: Setting) -> Trial | None:
    queries, bank = (having(each, "video", "audio") for each in (setting.held_out, setting.items))
    if len({item.source for item in queries}) < FEWEST or len(bank) < 2 * _NEIGHBOURS:
        return None
    return Trial("like pictures sound alike", queries[:_QUERIES], bank[:_QUERIES])


def by_sound(candidates: Sequence[Candidate], sound: Candidate, trial: Trial, setting: Setting) -> Choice | None:
    """The last candidate was taught by the sound. It must clearly beat every other on held-out files."""
    trial = _read(trial, [*candidates, sound], setting)
    results = [_alike_sounds(candidate, sound, trial) for candidate in candidates]
    scores = [_against_start(trial, [other, results[-1]], 1) for other in results[:-1]]
    if any(score["outcome"] != "better" for score in scores):
        return None
    return Choice(candidates[-1], "on held-out files, it knows the sound better than the start does", scores[0])


def by_crowding(start: Candidate, fitted: Candidate | None) -> Choice:
    """There is a fitted candidate only for crowded files."""
    if fitted:
        return Choice(fitted, "a download crowds these files together")
    return Choice(start, "without labels, only many specialist files are worth fitting to")


def verdict_of(choices: dict[str, Choice]) -> dict[str, Any]:
    """Only labels can say that it learned. Crowding is no measurement, and teaching raises the other score anyway."""
    changed = {m: choice for m, choice in choices.items() if choice.candidate.name != "the start"}
    labelled = {m: choice.score for m, choice in changed.items() if choice.score and choice.is_labelled}
    if better := [SECTIONS[modality] for modality, score in labelled.items() if score["outcome"] == "better"]:
        learned, opening = True, f"It learned: it beats its start for the {' and the '.join(better)}."
    elif not changed:
        learned, opening = False, "The download is handed over as it is."
    elif labelled:
        learned, opening = None, "It cannot tell whether it beats its start."
    else:
        learned, opening = None, "Without labels it cannot tell whether it beats its start."
    details = [
        f"{SECTIONS[m].capitalize()}: {each.candidate.name}, since {each.reason}." for m, each in choices.items()
    ]
    return {
        "learned": learned,
        "summary": " ".join([opening, *details]),
        "scores": [choice.score for choice in choices.values() if choice.score],
        "chosen": {modality: choice.candidate.name for modality, choice in choices.items()},
    }
