"""A map of some embeddings, on which no point covers another."""

import math
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.manifold import TSNE
from torch import Tensor
from torch.nn import functional

_CELLS_PER_POINT, _FEWEST_COLUMNS = 2.4, 12


def flat_map(vectors: Tensor) -> dict[str, Any]:
    """t-SNE of [N, D], with each point then moved to a cell of its own. Gives the grid's size, and each one's cell."""
    count = len(vectors)
    columns = max(math.ceil(math.sqrt(1.5 * _CELLS_PER_POINT * count)), _FEWEST_COLUMNS)
    lines = columns * 2 // 3
    points = np.zeros((count, 2))
    units = functional.normalize(vectors - vectors.mean(0))
    if count > 3 and units.any():
        tsne = TSNE(perplexity=min(20, count / 4), init="random", max_iter=500, random_state=0)
        points = tsne.fit_transform(units.numpy())
    points = (points - points.min(0)) / np.ptp(points, axis=0).clip(min=1e-12) * (columns - 1, lines - 1)
    cells = torch.cartesian_prod(torch.arange(columns), torch.arange(lines))
    _, chosen = linear_sum_assignment(torch.cdist(torch.tensor(points).double(), cells.double()).square().numpy())
    return {"columns": columns, "lines": lines, "cells": cells[chosen].tolist()}
