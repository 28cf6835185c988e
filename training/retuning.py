"""Fine-tuning a network, towards its own first results, until its coarse lowering passes the gate."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

import networks
import weather
from export.candidates.attempts import first_lowering, first_to_pass
from export.candidates.cases import prepare_all_cases
from export.candidates.exports import Exports
from export.candidates.ladder import Leeway
from export.forms.table import deployable
from export.request.job import prepare
from export.request.request import Request
from export.sources.wrapper import copy_of
from runtime.bundle.choices import COARSE
from runtime.errors import ParityError
from runtime.files import write_whole
from runtime.frames import Frame, Size
from training.data import Scene
from training.loop import Run, train
from training.processes import Process
from training.recipes import RETUNING
from training.samples import crop, vary_colours

logger = logging.getLogger("fairweather.training")

#: Each round's share of the time, and its weight of agreement. The gate runs after each.
_ROUNDS = ((0.7, 2.5), (0.3, 3.5))
#: A round that ends below this PSNR against the teacher is dropped: a network that does nothing would pass the gate.
_LEAST_PSNR = 30
#: The share of crops that become each of `weather.hard_scenes`: night, pedestrian, sky, white and flat.
_HARD_SHARES = (0.12, 0.2, 0.1, 0.03, 0.03)


def unlabelled_crop(kinds: Sequence[str], scene: Scene, side: int, rng: np.random.Generator) -> list[Frame]:
    """A crop under one of these weathers or none, often made into a hard frame. The teacher will give its target."""
    (frame,) = crop([vary_colours(scene.read().frame, rng)], side, rng, native=rng.random() < 0.15)
    if kinds and rng.random() < 0.85:
        frame = weather.add_weather(frame, str(rng.choice(kinds)), rng)
    red, green, blue = rng.integers(0, 100, 3).tolist()
    hard = weather.hard_scenes(frame, int(rng.integers(200, 256)), (red, green, blue))
    choices = [*(hard_scene.frame for hard_scene in hard[: len(_HARD_SHARES)]), frame]
    frame = choices[rng.choice(len(choices), p=[*_HARD_SHARES, 1 - sum(_HARD_SHARES)])]
    return [frame[:, :: rng.choice([-1, 1])]] * 2


def retune(
    teacher: networks.Network,
    run: Run,
    kinds: Sequence[str],
    sizes: Sequence[Size],
    work_size: Size | None,
    batch: int | None,
    process: Process,
) -> tuple[nn.Module, nn.Module, str | None]:
    """Gives the network in its coarse lowering before and after, and why the gate still refuses it, if it does."""
    minutes = run.recipe.minutes
    assert minutes is not None
    sizes = tuple(sizes) or (Size.of(run.scenes.training[0].read().frame),)
    pixels = max(size.width * size.height for size in ([work_size] if work_size else sizes))
    recipe = replace(RETUNING, agreement_pixels=pixels, batch=batch or process.whole_batch(RETUNING.batch))
    teacher, weights = copy_of(teacher).float().eval(), run.out / "round-0" / "best.safetensors"
    run = replace(run, sample=partial(unlabelled_crop, kinds), teacher=teacher, frozen=_up_to_the_first_sort(teacher))
    # A round is validated only at its end, so that its best weights are its last and not those nearest to the teacher.
    run = replace(run, validate_every=sys.maxsize, start_competes=False)

    def judge() -> str | None:
        """Makes the current weights the run's result, and gives the gate's refusal of them. The verdict is kept."""
        verdict = weights.with_name("gate.json")
        if not verdict.exists():
            write_whole(verdict, json.dumps({"refusal": _refusal(weights, sizes, work_size)}).encode())
        write_whole(run.out / "best.safetensors", weights.read_bytes())
        refusal = json.loads(verdict.read_text())["refusal"]
        logger.info(f"{weights} " + (f"fails the gate: {refusal}" if refusal else "passes the gate"))
        return refusal

    if process.leads:
        weights.parent.mkdir(exist_ok=True)
        if not weights.exists():
            write_whole(weights, networks.serialise(teacher))
    refusal = process.from_leader(judge)
    for number, (share, agreement) in enumerate(_ROUNDS, start=1):
        if refusal is None:
            break
        folder = run.out / f"round-{number}"
        this_round = replace(recipe, minutes=share * minutes, agreement=agreement, seed=number)
        psnr = train(replace(run, recipe=this_round, out=folder, init=str(weights)))
        if psnr < _LEAST_PSNR:
            refusal += f"; and {folder} was dropped, as it is only {psnr:.1f} dB from the teacher"
            break
        weights = folder / "best.safetensors"
        refusal = process.from_leader(judge)
    return deployable(teacher, COARSE), deployable(networks.load(weights), COARSE), refusal


def _up_to_the_first_sort(network: nn.Module) -> tuple[str, ...]:
    """The names of the parameters that feed the first attention's sorts, which retuning freezes.

    That block is never coarse. Steadying it would only raise the noise floor, and the gate's demands with it.
    """
    names = [name for name, _ in network.named_parameters()]
    last = next(index for index, name in enumerate(names) if name.endswith(".qkv_dwconv.weight"))
    return tuple(names[: last + 1])


def _refusal(weights: Path, sizes: Sequence[Size], work_size: Size | None) -> str | None:
    """Why an FP16 build would refuse the coarse lowering, if it would. It targets a board, which needs no TensorRT."""
    job = prepare(Request(Path("unwritten"), weights, tuple(sizes), "orin", work_size=work_size))
    try:
        cases = prepare_all_cases(job, job.reference())
    except ParityError:
        return "the network is too chaotic for the gate to see anything"
    exports = Exports(job)
    lowering, passed_over = first_lowering(job, exports.lowered(COARSE), cases)
    if passed_over:
        return next(iter(passed_over.values()))
    passed, refused = first_to_pass(job, exports, cases, lowering, Leeway(shuffling_ties=True))
    return None if passed else str(refused[-1].refusal)
