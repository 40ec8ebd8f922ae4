"""AutoAugment, RandAugment and Fast AutoAugment: each sample picks operations by name, at a strength of 0 to 1."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from torch import Tensor

from tercet.augment import colour, spatial, texture, tone
from tercet.augment.stages import Operation, Stage, Values
from tercet.recipes import steps
from tercet.recipes.policy import SubPolicy

Draw = Callable[[Values, Generator], Sequence[Values]]  # from strengths [B] to an operation's parameters


class Effect(NamedTuple):
    operation: Operation
    draw: Draw = lambda s, rng: ()
    bound_to: object = None  # if it works only for one batch


def _between(low: float, high: float) -> Draw:
    return lambda s, rng: [low + s * (high - low)]


def _either_way(reach: float, centre: float = 0.0) -> Draw:
    return lambda s, rng: [centre + reach * s * rng.choice([-1, 1], len(s))]


def _anywhere_within(reach: float, centre: float = 0.0) -> Draw:
    return lambda s, rng: [centre + reach * s * rng.uniform(-1, 1, len(s))]


def _seeds(s: Values, rng: Generator) -> Values:
    return rng.integers(texture.NOISE_TABLE, size=len(s))


_ENHANCEMENTS: dict[str, Operation] = {
    "Brightness": colour.brightness,
    "Color": colour.saturation,
    "Contrast": colour.contrast,
    "Sharpness": texture.sharpness,
}
_MOVES: dict[str, tuple[Operation, float]] = {
    "ShearX": (spatial.shear_x, 0.3),
    "ShearY": (spatial.shear_y, 0.3),
    "TranslateX": (spatial.translate_x, 150 / 331),
    "TranslateY": (spatial.translate_y, 150 / 331),
    "Rotate": (spatial.rotate, 30),
}

# torchvision's operations and ranges.
AUTO = {
    **{name: Effect(operation, _either_way(reach)) for name, (operation, reach) in _MOVES.items()},
    **{name: Effect(operation, _either_way(0.9, 1)) for name, operation in _ENHANCEMENTS.items()},
    "Posterize": Effect(tone.posterise, lambda s, rng: [8 - np.round(4 * s)]),
    "Solarize": Effect(tone.solarise, _between(1, 0)),
    "AutoContrast": Effect(tone.autocontrast),
    "Equalize": Effect(tone.equalise),
    "Invert": Effect(tone.invert),
}
_JITTERS = {
    "rand_brightness": Effect(colour.brightness, _anywhere_within(0.8, 1)),
    "rand_saturation": Effect(colour.saturation, _anywhere_within(0.8, 1)),
    "rand_hue": Effect(colour.hue, _anywhere_within(0.5)),
}


def code_set(strength: float) -> dict[str, Effect]:
    """The 20 operations of MVMA's released code."""
    kernel = int(1 + 10 * strength + 1e-9) - 1 | 1
    return {
        **{name: effect for name, effect in AUTO.items() if name != "Invert"},
        **_JITTERS,
        "rand_contrast": Effect(colour.contrast, _anywhere_within(0.8, 1)),
        "Identity": Effect(lambda x: x),
        "Grey": Effect(colour.grey),
        "Blur": Effect(functools.partial(spatial.blur, kernel=kernel), lambda s, rng: [rng.uniform(0.1, 2, len(s))]),
    }


# The paper's 18, less Affine, which is one of the five moves.
PAPER_SET = {
    **{
        name: AUTO[name]
        for name in ("AutoContrast", "Equalize", "Invert", "Posterize", "Solarize", "Sharpness", "Color")
    },
    **_JITTERS,
    "SolarizeAdd": Effect(tone.solarise_add, _between(0, 110 / 255)),
    "GaussianNoise": Effect(texture.gaussian_noise, lambda s, rng: [s * 15 / 255, _seeds(s, rng)]),
    "CoarseDropout": Effect(
        texture.coarse_dropout, lambda s, rng: [0.02 + 0.08 * s, rng.integers(3, 9, len(s)), _seeds(s, rng)]
    ),
    "Sharpen": Effect(texture.sharpen, lambda s, rng: [0.2 * s, rng.uniform(0.8, 1.2, len(s))]),
    "EdgeDetect": Effect(texture.edges, _between(0, 0.75)),
    "FastSnowyLandscape": Effect(tone.snow, lambda s, rng: [(100 + 155 * s) / 255, 1 + 3 * s]),
    "Rain": Effect(
        texture.rain,
        lambda s, rng: [
            0.03 + 0.11 * s,
            np.deg2rad(rng.uniform(-15, 15, len(s))),
            rng.uniform(0.04, 0.2, len(s)),
            _seeds(s, rng),
        ],
    ),
}


def fast_set(partners: Callable[[Tensor], Tensor]) -> dict[str, Effect]:
    """Fast AutoAugment's 17. `partners` gives, for places in the batch, the pictures to pair them with."""

    def move(name: str) -> Effect:  # a level of a half is no move at all
        reach = 0.45 if name.startswith("Translate") else _MOVES[name][1]
        return Effect(_MOVES[name][0], lambda s, rng: _either_way(reach)(2 * s - 1, rng))

    return {
        **AUTO,
        **{name: move(name) for name in _MOVES},
        **{name: Effect(operation, _between(0.1, 1.9)) for name, operation in _ENHANCEMENTS.items()},
        "Solarize": Effect(tone.solarise, _between(0, 256 / 255)),
        "Posterize": Effect(tone.posterise, lambda s, rng: [np.floor(4 + 4 * s)]),
        "Cutout": Effect(spatial.grey_square, lambda s, rng: [*rng.random((2, len(s))), 0.2 * s]),
        "SamplePairing": Effect(
            lambda x, weight, places: x.lerp_(partners(places), weight),
            lambda s, rng: [0.4 * s, np.arange(len(s))],
            partners,
        ),
        "Flip": Effect(spatial.flip),
    }


def _stages(
    effects: Mapping[str, Effect], names: Values, strengths: Values, rng: Generator, turn: int
) -> Iterator[Stage]:
    """`names` [B] has each sample's operation, or "" for none."""
    for name in filter(None, np.unique(names).tolist()):
        effect = effects[name]
        key = turn, name, id(effect.bound_to) if effect.bound_to else 0
        yield Stage(effect.operation, names == name, effect.draw(strengths, rng), key)


def rand_augment(step: steps.RandAugment, rng: Generator, count: int) -> Iterator[Stage]:
    strength = step.magnitude / 30
    for turn in range(step.count):
        if step.operations == "code":
            effects = code_set(strength)
            yield from _stages(effects, rng.choice(list(effects), count), np.full(count, strength), rng, turn)
        else:
            names = rng.choice([*PAPER_SET, "Affine"], count)
            names = np.where(names == "Affine", rng.choice(list(_MOVES), count), names)
            yield from _stages(AUTO | PAPER_SET, names, rng.uniform(0, strength, count), rng, turn)


def follow(policy: Sequence[SubPolicy], effects: Mapping[str, Effect], rng: Generator, count: int) -> Iterator[Stage]:
    """Each sample takes one sub-policy, and each of its steps with that step's chance."""
    drawn = [policy[place] for place in rng.integers(len(policy), size=count).tolist()]
    for turn, its_steps in enumerate(zip(*drawn, strict=True)):
        names, chances, levels = map(np.array, zip(*its_steps, strict=True))
        yield from _stages(effects, np.where(rng.random(count) < chances, names, ""), levels, rng, turn)


@functools.cache
def imagenet_policy() -> list[SubPolicy]:
    """AutoAugment's, from torchvision, which gives levels as one of ten bins."""
    from torchvision.transforms import AutoAugment

    return [tuple((name, chance, (level or 0) / 9) for name, chance, level in pair) for pair in AutoAugment().policies]  # type: ignore[misc]
