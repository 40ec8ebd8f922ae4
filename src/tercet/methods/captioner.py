"""A Transformer encoder-decoder that describes a video from its frozen features."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.loading.loader import Batch
from tercet.methods.base import Method, Output
from tercet.recipes.settings import Recipe
from tercet.runtime import ranks

PAD, END, UNKNOWN, FIRST_WORD = range(4)  # END also begins a caption


def _positions(length: int, width: int) -> Tensor:
    angles = torch.arange(length)[:, None] * torch.exp(-math.log(10000) * torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


class Captioner(Method):
    positions: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.method.kind == "caption"
        self._settings = settings = recipe.method
        self.windows = settings.windows  # of a video, that it was trained on
        self._numbers = {word: number for number, word in enumerate(settings.words, FIRST_WORD)}
        width, tokens = settings.width, FIRST_WORD + len(settings.words)
        self.backbones.requires_grad_(False)
        self.standardise = nn.BatchNorm1d(self.backbone("video").dim, affine=False)  # encoders differ widely in scale
        self.seeing = nn.Sequential(
            nn.Linear(self.backbone("video").dim, width),
            nn.ReLU(),
            nn.LayerNorm(width),
            nn.Dropout(settings.feature_dropout),
        )
        self.reading, self.writing = nn.Embedding(tokens, width), nn.Linear(width, tokens)
        layers = (settings.layers, settings.layers)
        self.transformer = nn.Transformer(
            width, settings.heads, *layers, settings.feed_forward, settings.dropout, batch_first=True
        )
        self.register_buffer("positions", _positions(settings.longest + 1, width), persistent=False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbones.eval()
        return self

    def tokens(self, captions: Sequence[str]) -> Tensor:
        """[N, longest + 2]: END, the words, END, and padding."""
        longest = self._settings.longest
        rows = [[END, *(self._numbers.get(word, UNKNOWN) for word in text.split()[:longest]), END] for text in captions]
        return torch.tensor([row + [PAD] * (longest + 2 - len(row)) for row in rows], dtype=torch.int32)

    def next_words(self, memory: Tensor, tokens: Tensor) -> Tensor:
        """The logits [B, L, vocabulary] of the word after each of `tokens` [B, L]."""
        x = self.reading(tokens) + self.positions[: tokens.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        return self.writing(self.transformer.decoder(x, memory, tgt_mask=mask, tgt_is_causal=True))  # type: ignore[no-any-return]

    def memory(self, features: Tensor) -> Tensor:
        x = self.standardise(features.flatten(0, 1)).view_as(features)
        return self.transformer.encoder(self.seeing(x))  # type: ignore[no-any-return]

    def forward(self, batch: Batch) -> Output:
        """`batch` has "features" [B, windows, D] and "tokens"."""
        logits, wanted = (
            self.next_words(self.memory(batch["features"]), batch["tokens"][:, :-1]),
            batch["tokens"][:, 1:],
        )
        options = {"ignore_index": PAD, "label_smoothing": self._settings.smoothing, "reduction": "sum"}
        total = functional.cross_entropy(logits.float().flatten(0, 1), wanted.flatten().long(), **options)  # type: ignore[arg-type]
        return Output(total / ranks.mean((wanted != PAD).sum().float()), {}, {})

    @torch.no_grad()
    def describe(self, features: Tensor) -> list[str]:
        """The likeliest caption of each video [B, windows, D], by beam search."""
        count, beam, rows = len(features), self._settings.beam, torch.arange(len(features), device=features.device)
        memory = self.memory(features).repeat_interleave(beam, 0)
        tokens = torch.full((count, beam, 1), END, device=features.device)
        scores = features.new_full((count, beam), -torch.inf)
        scores[:, 0] = 0  # the beams are all alike so far
        for length in range(self._settings.longest):
            logs = self.next_words(memory, tokens.flatten(0, 1))[:, -1].log_softmax(1).view(count, beam, -1)
            logs[..., [PAD, UNKNOWN] if length else [PAD, UNKNOWN, END]] = -torch.inf
            if length:  # a finished caption goes on as padding, at no cost
                if (finished := tokens[..., -1] <= END).all():
                    break
                logs[finished] = -torch.inf
                logs[..., PAD] = logs[..., PAD].masked_fill(finished, 0)
            scores, best = (scores[..., None] + logs).flatten(1).topk(beam)
            tokens = torch.cat([tokens[rows[:, None], best // logs.shape[2]], best[..., None] % logs.shape[2]], 2)
        words = self._settings.words
        return [" ".join(words[n - FIRST_WORD] for n in row if n >= FIRST_WORD) for row in tokens[:, 0].tolist()]
