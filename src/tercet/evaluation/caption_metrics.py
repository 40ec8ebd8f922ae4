"""CIDEr-D, BLEU-4 and ROUGE-L as the COCO caption benchmark defines them, times 100."""

import math
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from tercet.evaluation.intervals import mean_of
from tercet.evaluation.metrics import Statistic

Grams = Counter[tuple[str, ...]]

_ORDERS = (1, 2, 3, 4)
_SIGMA, _BETA = 6.0, 1.2  # CIDEr-D's tolerance in length, and ROUGE-L's weight on recall


def _grams(text: str, order: int) -> Grams:
    words = text.split()
    return Counter(tuple(words[first : first + order]) for first in range(len(words) - order + 1))


def cider(guesses: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    """For each video: the cosine of clipped tf-idf n-grams, with a penalty for length, over orders and references."""
    videos = Counter(gram for texts in references for gram in {g for t in texts for n in _ORDERS for g in _grams(t, n)})

    def vector(text: str, order: int) -> dict[tuple[str, ...], float]:
        return {
            gram: count * math.log(len(references) / max(videos[gram], 1))
            for gram, count in _grams(text, order).items()
        }

    def similarity(guess: str, reference: str) -> float:
        total = 0.0
        for order in _ORDERS:
            a, b = vector(guess, order), vector(reference, order)
            shared = sum(min(weight, b[gram]) * b[gram] for gram, weight in a.items() if gram in b)
            total += shared / (math.hypot(*a.values()) * math.hypot(*b.values()) or 1)
        gap = _grams(guess, 2).total() - _grams(reference, 2).total()
        return total / len(_ORDERS) * math.exp(-(gap**2) / (2 * _SIGMA**2))

    return [
        1000 * sum(similarity(g, t) for t in texts) / len(texts) for g, texts in zip(guesses, references, strict=True)
    ]


def bleu(guesses: Sequence[str], references: Sequence[Sequence[str]]) -> Statistic:
    """Over the whole corpus, against the reference that is closest in length."""
    rows = []
    for guess, texts in zip(guesses, references, strict=True):
        length, right, said = len(guess.split()), [], []
        for order in _ORDERS:
            allowed = Grams()
            for text in texts:
                allowed |= _grams(text, order)
            right.append((_grams(guess, order) & allowed).total())
            said.append(_grams(guess, order).total())
        rows.append([*right, *said, min((abs(len(t.split()) - length), len(t.split())) for t in texts)[1]])
    counts = torch.tensor(rows, dtype=torch.float64)

    def statistic(weights: Tensor) -> Tensor:
        right, said, closest = (weights @ counts).split([4, 4, 1], 1)
        brevity = (1 - closest[:, 0] / said[:, 0].clamp(min=1e-9)).clamp(max=0)
        return 100 * torch.exp(((right + 1e-15) / (said + 1e-9)).log().mean(1) + brevity)

    return statistic


def _common_length(a: list[str], b: list[str]) -> int:
    row = [0] * (len(b) + 1)
    for word in a:
        above, row = row, [0]
        for place, other in enumerate(b):
            row.append(above[place] + 1 if word == other else max(above[place + 1], row[-1]))
    return row[-1]


def rouge(guess: str, texts: Sequence[str]) -> float:
    """From the best precision and the best recall of the longest common subsequence."""
    common = [(_common_length(guess.split(), text.split()), len(text.split())) for text in texts]
    if not (longest := max(shared for shared, _ in common)):
        return 0.0
    precision, recall = longest / len(guess.split()), max(shared / length for shared, length in common)
    return 100 * (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision)


def caption_statistics(guesses: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, Statistic]:
    return {
        "CIDEr-D": mean_of(torch.tensor(cider(guesses, references), dtype=torch.float64)),
        "BLEU-4": bleu(guesses, references),
        "ROUGE-L": mean_of(torch.tensor(list(map(rouge, guesses, references, strict=True)), dtype=torch.float64)),
    }
