"""Label texts through a language model, pooled as MUFI does. Results are cached, since the background words recur."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tercet.errors import TercetError, UnavailableError, first_line
from tercet.runtime import cache
from tercet.runtime.hub import bound_timeouts

_BATCH, _MOST_TOKENS = 64, 64
_PROBE = "a person rides a bicycle"


@functools.lru_cache(maxsize=1)
def _open(name: str) -> tuple[Any, Any]:
    import transformers  # which takes several seconds

    bound_timeouts()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    place = str(Path(name).expanduser())
    try:
        options: dict[str, Any] = {"trust_remote_code": False}
        tokenizer = transformers.AutoTokenizer.from_pretrained(place, **options)
        model, report = transformers.AutoModel.from_pretrained(place, output_loading_info=True, **options)
    except Exception as error:  # the hub's client has many kinds
        kind = UnavailableError if isinstance(error, OSError) else TercetError
        raise kind(
            f"Cannot get the language model {name}: {first_line(error)} "
            "Give method.language.model another name, or a folder."
        ) from error
    # transformers fills in missing weights at random, and makes up an empty vocabulary. The pooler is not used here.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise TercetError(f"The language model {name} lacks some of its weights, such as {missing[0]}.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise TercetError(f"The language model {name} has no vocabulary. Save its tokenizer in the same folder.")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer, (model.get_encoder() if model.config.is_encoder_decoder else model).float().eval()


@torch.no_grad()
def pool_texts(name: str, texts: Sequence[str]) -> Tensor:
    """[N, 2H]: the max and the mean of the second-to-last layer, over each text's own tokens."""
    (tokenizer, model), rows = _open(name), []
    order = sorted(range(len(texts)), key=lambda place: len(texts[place]))  # so that little is padding
    for places in itertools.batched(order, _BATCH, strict=False):
        some = [texts[place] for place in places]
        options = {"padding": True, "truncation": True, "max_length": _MOST_TOKENS, "return_tensors": "pt"}
        tokens = tokenizer(some, return_special_tokens_mask=True, **options)
        words = (tokens["attention_mask"] * (1 - tokens.pop("special_tokens_mask")))[..., None]
        for text, count in zip(some, words.sum((1, 2)), strict=True):
            if count == 0:
                raise TercetError(f"The label {text!r} has no words for {name} to read.")
        states = model(**tokens, output_hidden_states=True).hidden_states[-2]
        largest = states.masked_fill(words == 0, -torch.inf).amax(1)
        rows.append(torch.cat([largest, (states * words).sum(1) / words.sum(1)], 1))
    return torch.cat(rows)[torch.tensor(order).argsort()]


def pool_remembered(name: str, texts: Sequence[str]) -> Tensor:
    """The same, from the cache where it can. What the model makes of one sentence tells it from any other."""
    key = pool_texts(name, [_PROBE]).round(decimals=3).tolist(), texts
    return torch.from_numpy(cache.array("words", key, lambda: pool_texts(name, texts).numpy()))


def pooled_width(name: str) -> int:
    return pool_texts(name, [_PROBE]).shape[1]
