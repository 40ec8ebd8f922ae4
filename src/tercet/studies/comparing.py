"""Whether one row of a study is better than another, on the same seeds and the same test items."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from scipy import stats

type Answers = list[dict[str, Any]]  # for each test item, what `evaluate` predicted, with its facet


def _key(answer: dict[str, Any]) -> tuple[object, ...]:
    return tuple(answer[name] for name in ("facet", "split", "path", "start", "end"))


def paired_difference(pairs: Sequence[tuple[Answers, Answers]]) -> dict[str, Any] | None:
    """From a row's and the baseline's answers for each seed: the difference in accuracy, with its 95% interval.

    Its variance is that between seeds plus that between sources, since clips of one recording go together. Both are
    estimates, so the interval is Student's, with Satterthwaite's degrees of freedom.
    """
    rights = [[{_key(answer): answer["right"] for answer in side} for side in pair] for pair in pairs]
    items = [a for a in pairs[0][0] if all(_key(a) in side for pair in rights for side in pair)] if pairs else []
    if not items:
        return None
    # Each facet and each split counts the same, as in the score itself.
    sizes = Counter(_key(item)[:2] for item in items)
    weights = [100 / len(sizes) / sizes[_key(item)[:2]] for item in items]
    gains = [[own[_key(item)] - theirs[_key(item)] for item in items] for own, theirs in rights]
    by_seed = [math.sumprod(weights, each) for each in gains]
    mean = statistics.mean(by_seed)

    by_source: dict[tuple[str, str], float] = {}
    for item, weight, gain in zip(items, weights, map(statistics.mean, zip(*gains, strict=True)), strict=True):
        source = item["facet"], item["source"]
        by_source[source] = by_source.get(source, 0) + weight * (gain - mean / 100)
    if len(by_seed) < 2 or len(by_source) < 2:
        return {"mean": mean, "interval": None, "outcome": "unclear"}
    variances = [
        (statistics.variance(by_seed) / len(by_seed), len(by_seed) - 1),
        (statistics.variance(by_source.values()) * len(by_source), len(by_source) - 1),
    ]
    total = sum(variance for variance, _ in variances)
    reach = 0.0
    if total > 1e-12:
        freedom = total**2 / sum(variance**2 / degrees for variance, degrees in variances)
        reach = float(stats.t.ppf(0.975, freedom)) * math.sqrt(total)
    if variances[1][0] <= 1e-12:
        # Sources that all agree show no spread. Up to this share of others could still go the opposite way.
        reach = max(reach, (1 - 0.025 ** (1 / len(by_source))) * (100 + abs(mean)))
    outcome = "better" if mean > reach else "worse" if mean < -reach else "unclear"
    return {"mean": mean, "interval": [max(mean - reach, -100), min(mean + reach, 100)], "outcome": outcome}
