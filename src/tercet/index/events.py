"""From what was learned of each label to its timed events."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from tercet.index.hits import bounds, hits
from tercet.index.learning import Examples, log_odds, places_of, probability
from tercet.index.rows import Rows

THRESHOLD = 0.5


def events_of(
    rows: Rows, labels: Mapping[str, Examples], top: int | None = None, threshold: float = THRESHOLD
) -> list[dict[str, Any]]:
    """Best first. Each label's `top`, or else those that score the `threshold` or more."""
    events = []
    for label in (label for label, examples in labels.items() if examples.yes):
        scores = log_odds(rows, label, labels)
        yes, no = map(places_of, labels[label])
        scores[np.setdiff1d(rows.overlapping(no), yes)] = -np.inf
        for hit in itertools.islice(hits(rows, scores, touching=True), top):
            score = probability(float(scores[hit.peak]))
            if top is None and score < threshold:
                break
            start, end = bounds(rows, hit)
            events.append({"path": rows.name_at(hit.peak), "start": start, "end": end, "label": label, "score": score})
    return sorted(events, key=lambda event: -event["score"])
