"""Each kind of weather, and each mixture, by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from weather.fields import Field, to_field, to_levels
from weather.haze import add_haze
from weather.particles import add_drops, add_rain, add_snow

_veil = partial(add_haze, density=(0.2, 1.2))

#: The steps of each kind, from the scene towards the lens.
KINDS: dict[str, tuple[Callable[[Field, np.random.Generator], Field], ...]] = {
    "clear": (),
    "haze": (add_haze,),
    "patchy-haze": (partial(add_haze, patchy=True),),
    "rain": (add_rain,),
    "snow": (add_snow,),
    "drops": (add_drops,),
    "rain-haze": (add_rain, _veil),
    "snow-haze": (add_snow, _veil),
    "rain-drops": (add_rain, add_drops),
}


def add_weather(clean: NDArray[np.uint8], kind: str, rng: np.random.Generator) -> NDArray[np.uint8]:
    """An RGB frame under weather of this kind, at a strength that `rng` chooses."""
    picture = to_field(clean)
    for step in KINDS[kind]:
        picture = step(picture, rng)
    return to_levels(picture)
