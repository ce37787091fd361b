"""Finds the rank of each round's true answer without reading every option to its end.

Each token can only lower an answer's log-probability. So an option whose first tokens already score
below the true answer stands behind it, whatever follows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hast_jax.core.padding import NONE
from hast_jax.models.language.cached_text import CachedText
from hast_jax.pretrained.chat_format import Ids

# Each pass reads so many tokens of the options that are left, and the last reads them whole.
_DEPTHS = 1, 3, 6, None


class Choice(NamedTuple):
    prompt: Ids
    options: Sequence[Ids]
    true: int = NONE  # Without a true option, all are read whole.


def pruned_scores(text: CachedText, choices: Sequence[Choice], top: int = 0) -> list[np.ndarray]:
    """Returns the log-probabilities of each choice's options.

    They are exact for the true option, for those ahead of it and for the `top` best. Any other
    option gets an upper bound, which is below all of those.
    """
    bounds = [dict.fromkeys(choice.options, 0.0) for choice in choices]
    whole: list[set[Ids]] = [set() for _ in choices]
    for depth in _DEPTHS:
        starts = [_to_read(*own, top, depth) for own in zip(choices, bounds, whole, strict=True)]
        if not any(starts):
            break
        rounds = [(own.prompt, [*to.values()]) for own, to in zip(choices, starts, strict=True)]
        for n, scores in enumerate(text.likelihoods(rounds)):
            bounds[n] |= zip(starts[n], scores.tolist(), strict=True)
            whole[n] |= {option for option, start in starts[n].items() if start == option}
    return [np.array([bounds[n][ids] for ids in own.options]) for n, own in enumerate(choices)]


def _to_read(
    choice: Choice, bounds: dict[Ids, float], whole: set[Ids], top: int, depth: int | None
) -> dict[Ids, Ids]:
    """Returns the options that may still matter, each with the start that this pass reads."""
    if choice.true == NONE:
        return {option: option for option in bounds.keys() - whole}
    true = choice.options[choice.true]
    known = sorted((bounds[option] for option in whole), reverse=True) + [-np.inf] * top
    bar = min([bounds[true], *known[:top]])
    left = (option for option in bounds if option not in whole and bounds[option] >= bar)
    return {option: option if option == true else option[:depth] for option in left}
