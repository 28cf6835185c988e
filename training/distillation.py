"""From a teacher and unlabelled frames to a faster network: a small student, or the teacher's own weights retuned."""

from __future__ import annotations

import hashlib
import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

import networks
import weather
from export.forms.table import has_histogram_attention
from export.sources.conventions import Conventions
from export.sources.source import Source, open_source
from runtime.errors import FairweatherError, ModelError
from runtime.files import write_whole
from runtime.frames import Size
from training.data import LARGEST_VALIDATION, Scene, Split, fingerprints, split_scenes, spread
from training.lessons import as_scenes, plan_lessons, teachers_scores, with_targets, write_lessons
from training.loop import Run, train
from training.processes import this_process
from training.recipes import DISTILLING
from training.retuning import retune
from training.run_folder import DATA, require_same_settings
from training.scoring import before_and_after

logger = logging.getLogger("fairweather.training")

SAME = "same"
#: A teacher that is retuned is scored on only this many held-out frames, since it may be slow.
_FEW = 16


@dataclass(frozen=True)
class Distilled:
    checkpoint: Path
    #: The scores before and after, on held-out frames.
    report: str
    #: For "same": why the fastest lowering still fails the gate, if it does.
    refusal: str | None = None
    #: Whether a student ended better than it began. For "same" the gate judges that.
    has_gained: bool = True


def distil(
    teacher: str | Path | nn.Module,
    frames: Sequence[str | Path] | str | Path,
    student: str | Path,
    out: str | Path,
    *,
    minutes: float = 30,
    pairs: Sequence[tuple[str | Path, str | Path]] = (),
    topics: Sequence[str] = (),
    weather_kinds: Sequence[str] = (),
    most_frames: int = 1000,
    sizes: Sequence[Size] = (),
    work_size: Size | None = None,
    conventions: Conventions | None = None,
    batch: int | None = None,
    workers: int = 0,
) -> Distilled:
    """`training.distil`, for any teacher that a build takes. Calling it again resumes the run in `out`."""
    out, student = Path(out), str(student)
    paths = [frames] if isinstance(frames, str | Path) else frames
    unknown = set(weather_kinds) - set(weather.KINDS)
    if unknown:
        raise FairweatherError(f"there is no weather {min(unknown)!r}; there is {', '.join(weather.KINDS)}")
    if not (0 < minutes < math.inf and most_frames > 0):
        raise FairweatherError("minutes and most_frames must be above 0")
    source = open_source(teacher, conventions or Conventions())
    to_retune = _retunable(teacher, source) if student == SAME else None
    is_preset = student in networks.PRESETS
    start = None if to_retune or is_preset else networks.open_checkpoint(student)
    if start and not list(start.network.parameters()):
        raise ModelError(f"{student} has no weights to train")

    paired_folders = [(Path(degraded), Path(clean)) for degraded, clean in pairs]
    found = split_scenes(list(map(Path, paths)), paired_folders, topics=topics)
    held_out = max(1, (_FEW if to_retune else LARGEST_VALIDATION) // (1 + len(weather_kinds)))
    scenes = Split(spread(found.training, most_frames), spread(found.validation, held_out))
    settings = {
        "teacher": hashlib.sha256(repr((source.sha256, conventions or Conventions())).encode()).hexdigest(),
        DATA: fingerprints([*scenes.training, *scenes.validation]),
        "frames": _names_and_some_pictures([*scenes.training, *scenes.validation]),
        "teacher's key": source.wrapper if isinstance(teacher, str | Path) and "#" in str(teacher) else None,
        "layout": conventions and conventions.layout,
        "output": conventions and conventions.output,
        "output range": conventions and conventions.output_range,
        "weather": list(weather_kinds),
        "student": start.sha256 if start else student,
        "sizes": [*map(str, sizes), str(work_size)],
    }
    size = source.fixed_size or work_size or next(iter(sizes), None)
    if size:
        logger.info(f"The teacher sees every frame resized to {size}")

    with this_process() as process:
        process.from_leader(lambda: _claim(out, json.dumps(settings)))
        tests = plan_lessons(scenes.validation, weather_kinds, out / "held-out")
        lessons = [] if to_retune else plan_lessons(scenes.training, weather_kinds, out / "lessons")
        write_lessons(source.network.to(process.device), [*tests, *lessons], size, process)
        recipe = replace(DISTILLING, minutes=minutes, batch=batch or process.whole_batch(DISTILLING.batch))
        if to_retune:
            run = Run(recipe, Split(scenes.training, as_scenes(tests)), out, workers=workers)
            first, last, refusal = retune(to_retune, run, weather_kinds, sizes, work_size, batch, process)
        else:
            recipe = replace(recipe, network=student) if is_preset else recipe
            run = Run(
                recipe,
                Split(as_scenes(lessons), as_scenes(tests)),
                out,
                None if is_preset else student,
                workers=workers,
                terms=source.terms,
            )
            train(run)
            first, last, refusal = run.first_network()[0].eval(), networks.load(out / "best.safetensors"), None
    if not process.leads:
        return Distilled(out / "best.safetensors", "", refusal)
    first, last = first.to(process.device), last.to(process.device)
    report, has_gained = before_and_after(first, last, lambda: with_targets(tests, size))
    notes = [f"The teacher scores {psnr:.2f} dB {title}" for title, psnr in teachers_scores(tests, size).items()]
    if to_retune:
        notes.append("Before and after are of the coarse lowering, in PyTorch")
        has_gained = True
    return Distilled(out / "best.safetensors", "\n".join([report, *notes]), refusal, has_gained)


def _retunable(teacher: str | Path | nn.Module, source: Source) -> networks.Network:
    network = teacher if isinstance(teacher, networks.Network) else source.network
    if not isinstance(network, networks.Network) or not has_histogram_attention(network):
        raise ModelError(
            f"--student same retunes a known network with histogram attention for its coarse lowering, and "
            f"{source.name} is none. Train a small network from it, such as --student compact-medium"
        )
    return network


def _names_and_some_pictures(scenes: Sequence[Scene]) -> str:
    """A hash of the scenes' names and of a few of their pictures, which tells one choice of frames from another."""
    digest = hashlib.sha256(json.dumps([scene.source.name(scene.index) for scene in scenes]).encode())
    for scene in spread(scenes, _FEW):
        digest.update(scene.read().frame.tobytes())
    return digest.hexdigest()


def _claim(out: Path, settings: str) -> None:
    """Records the settings in a new folder, or checks them in an old one, whose teacher's results will be reused."""
    path = out / "distillation.json"
    if path.exists():
        return require_same_settings(out, path.read_text(), settings)
    if out.exists() and any(out.iterdir()):
        raise FairweatherError(f"{out} is not empty, and holds no distillation; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    write_whole(path, settings.encode())
