"""Which candidate to hand over. The start stays unless there is a reason to expect better of another."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tercet.adapting.candidates import Candidate, without_helper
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
_QUERIES, _BANK = 150, 300
_REFEREED, _NEIGHBOURS = 96, 5  # queries, and as many in the bank


class Choice(NamedTuple):
    candidate: Candidate
    reason: str
    score: dict[str, Any] | None = None  # of that candidate, or of the best that lost, beside the start
    finding: Literal["a gain", "too close", "no labels"] = "no labels"


class Trial(NamedTuple):
    name: str
    queries: list[Item]
    bank: list[Item]


def count_sources(items: Sequence[Item]) -> int:
    return len({item.source for item in items})


def labelled_trial(setting: Setting, modality: str) -> Trial | None:
    """Held-out items ask the others. With few labels all of them ask, and none hears from its own source."""
    bank, queries = ([i for i in having(each, modality) if i.labels] for each in (setting.items, setting.held_out))
    if count_sources(queries) < 5 * FEWEST and len(bank) <= _BANK:
        queries = bank = queries + bank
    if count_sources(queries) < FEWEST or len({item.labels for item in bank}) < 2:
        return None
    return Trial(f"{SECTIONS[modality]} k-NN", queries[:_QUERIES], bank[:_BANK])


def _right_labels(candidate: Candidate, trial: Trial) -> Tensor:
    classes = sorted({label for item in (*trial.bank, *trial.queries) for label in item.labels})
    bank, known, votes = candidate.embed(trial.bank), targets_of(trial.bank, classes), []
    for item, row in zip(trial.queries, candidate.embed(trial.queries), strict=True):
        others = torch.tensor([other.source != item.source for other in trial.bank])
        votes.append(knn_scores(row[None], bank[others], known[others]))
    return hits(torch.cat(votes), targets_of(trial.queries, classes)) / 100


def agreement(queries: Tensor, bank: Tensor, their_queries: Tensor, their_bank: Tensor) -> Tensor:
    """[queries]: how each one's nearest in the bank rank for another model, whose rows those are. Chance is a half."""
    centre = their_bank.mean(0)
    ours = functional.normalize(queries) @ functional.normalize(bank).T
    theirs = functional.normalize(their_queries - centre) @ functional.normalize(their_bank - centre).T
    ranks = theirs.argsort(1).argsort(1) / (len(bank) - 1)
    return ranks.gather(1, ours.topk(min(_NEIGHBOURS, len(bank) // 2)).indices).mean(1)


def _agreements(candidates: Sequence[Candidate], other: Candidate, trial: Trial) -> list[Tensor]:
    theirs = other.embed(trial.queries), other.embed(trial.bank)
    return [agreement(each.embed(trial.queries), each.embed(trial.bank), *theirs) for each in candidates]


def affordable(trial: Trial, candidates: Sequence[Candidate], setting: Setting) -> Trial | None:
    """As much of it as can be read, and as there is time for; None if that is too little to judge by."""
    outputs = [candidate.outputs for candidate in candidates]
    queries = in_time(trial.queries, setting.after(0.4), *outputs)
    bank = in_time(trial.bank, setting.after(0.9), *outputs)
    is_enough = count_sources(queries) >= FEWEST and count_sources(bank) >= 2
    return Trial(trial.name, queries, bank) if is_enough else None


def _against_start(trial: Trial, results: Sequence[Tensor], place: int) -> dict[str, Any]:
    return compare(trial.name, [results[place], results[0]], [item.source for item in trial.queries], {})


def by_labels(candidates: Sequence[Candidate], wanted: Trial, is_crowded: bool, setting: Setting) -> Choice:
    """The start is the first candidate. Where it is at home, another must be clearly better."""
    if not (trial := affordable(wanted, candidates, setting)):
        return Choice(candidates[0], "too few of the labelled files can be read")
    results = [_right_labels(candidate, trial) for candidate in candidates]
    best = max(range(1, len(candidates)), key=lambda place: float(results[place].mean()))
    score = _against_start(trial, results, best)
    if score["outcome"] == "better":
        return Choice(candidates[best], "it beats the start on the labelled files", score, "a gain")
    if is_crowded and score["trained"] > score["untrained"]:
        return Choice(candidates[best], "it is ahead on the labelled files, within the noise", score, "too close")
    return Choice(candidates[0], "nothing beats it on the labelled files", score, "too close")


def _unlabelled_trial(name: str, queries: list[Item], bank: list[Item]) -> Trial | None:
    if count_sources(queries) < FEWEST or len(bank) < 4 * _NEIGHBOURS:
        return None
    return Trial(name, queries, bank)


def sounding_trial(setting: Setting) -> Trial | None:
    queries, bank = (having(each, "video", "audio")[:_QUERIES] for each in (setting.held_out, setting.items))
    return _unlabelled_trial("like pictures sound alike", queries, bank)


def refereed_trial(setting: Setting) -> Trial | None:
    queries, bank = (having(each, "video") for each in (setting.held_out, setting.items))
    return _unlabelled_trial("another model agrees", queries[:_REFEREED], bank[:_REFEREED])


def by_referee(start: Candidate, fitted: Candidate, referee: Candidate, wanted: Trial, setting: Setting) -> Choice:
    """The referee is a poor judge too. But an encoder that makes fewer mistakes agrees with it more."""
    if not (trial := affordable(wanted, [fitted], replace(setting, deadline=math.inf))):
        return by_crowding(start, fitted)
    results = _agreements([start, fitted, without_helper(fitted)], referee, trial)
    whole, unaided = (_against_start(trial, results, place) for place in (1, 2))
    if whole["trained"] <= whole["untrained"]:
        return Choice(start, "another model agrees no more with a fit on held-out files", whole)
    # The helper is like the referee, and raises the score by that alone. So only the rest can show a gain.
    if unaided["outcome"] == "better":
        return Choice(fitted, "another model agrees clearly more with it on held-out files", unaided, "a gain")
    return Choice(fitted, "a download crowds these files together", unaided)


def by_sound(candidates: Sequence[Candidate], sound: Candidate, wanted: Trial, setting: Setting) -> Choice | None:
    """The last candidate was taught by the sound. It must clearly beat every other on held-out files.

    Teaching cannot do that by rote, nor where the start's pictures already tell what is heard.
    """
    if not (trial := affordable(wanted, [*candidates, sound], setting)):
        return None
    results = _agreements(candidates, sound, trial)
    scores = [_against_start(trial, [other, results[-1]], 1) for other in results[:-1]]
    if any(score["outcome"] != "better" for score in scores):
        return None
    reason = "on held-out files, its pictures tell what is heard clearly better than the start's"
    return Choice(candidates[-1], reason, scores[0], "a gain")


def by_crowding(start: Candidate, fitted: Candidate | None) -> Choice:
    """There is a fitted candidate only for crowded files."""
    if fitted:
        return Choice(fitted, "a download crowds these files together")
    return Choice(start, "without labels, only many specialist files are worth fitting to")


def verdict_of(choices: dict[str, Choice]) -> dict[str, Any]:
    """Crowding is no measurement, so it cannot say that a fit learned."""
    changed = {m: choice for m, choice in choices.items() if choice.candidate.name != "the start"}
    if better := [SECTIONS[modality] for modality, choice in changed.items() if choice.finding == "a gain"]:
        learned, opening = True, f"It learned: it beats its start for the {' and the '.join(better)}."
    elif not changed:
        learned, opening = False, "The download is handed over as it is."
    elif any(choice.finding == "too close" for choice in changed.values()):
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
