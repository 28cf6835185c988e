"""The user's frames, as evidence of how a field suits the model."""

from __future__ import annotations

from collections.abc import Sequence

from export.parity.gate import Case
from export.request.job import Job
from export.video.suitability import Clip, Sample
from runtime.frames import Size, resize
from runtime.media.images import ImageFile
from runtime.media.pairs import PairedFolder
from runtime.media.sources import MediaFolder

_CLIP_FRAMES = 8


def own_samples(cases: Sequence[Case]) -> list[Sample]:
    own = [case for case in cases if case.is_own and not case.scene.hard]
    return [Sample(case.scene.name, case.camera_frame, case.reference) for case in own]


def own_clip(job: Job, size: Size) -> Clip | None:
    """Frames that follow each other, if --frames is one camera's video or recording."""
    source = job.frames.source if job.frames else None
    if source is None or isinstance(source, MediaFolder | PairedFolder | ImageFile) or len(source.topics) > 1:
        return None
    first = max(0, (len(source) - _CLIP_FRAMES) // 2)
    items = source.read(range(first, min(len(source), first + _CLIP_FRAMES)))
    frames = [job.request.formats.rgb_to_input(resize(item.frame, *size)) for item in items]
    return Clip(f"{len(frames)} frames of your video", frames) if len(frames) > 1 else None
