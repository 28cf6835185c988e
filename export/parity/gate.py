"""The parity gate: a graph must be as close to PyTorch as PyTorch is to itself. docs/parity.md gives the reasons."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import onnx_ir as ir
from tqdm import tqdm

from calibration.fp16.emulation import round_every_half
from calibration.graphs import open_session
from calibration.int8.budget import Int8Budget
from export.parity.reference import Reference
from runtime.bundle import parity
from runtime.bundle.formats import Formats
from runtime.bundle.manifest import Golden
from runtime.errors import ParityError
from runtime.frames import Frame, Size
from weather import Scene, hard_scenes

#: The gate is blind where the noise floor is below this: a wrong graph and a right one then look alike.
BLIND_BELOW_DB = 25.0


@dataclass(frozen=True)
class Case:
    #: Its frame is RGB, as the network sees it after any conversion.
    scene: Scene
    #: In the bundle's input format.
    camera_frame: Frame
    reference: Frame
    floor: parity.Measures
    budget: parity.Measures

    @property
    def size(self) -> Size:
        return Size.of(self.scene.frame)


class Refusal(ParityError):
    def __init__(self, message: str, case: Case) -> None:
        super().__init__(message)
        self.case = case

    @property
    def is_on_ties(self) -> bool:
        """Whether the frame is so flat that most values tie."""
        frame = self.case.scene.frame
        return bool((frame[1:] == frame[:-1]).all(axis=2).mean() > 0.4)


def gate_scenes(ordinary: Sequence[Scene], count: int) -> list[Scene]:
    """Three ordinary scenes and the hard ones, ordered so that a short gate keeps the most telling."""
    first, second, third = ordinary
    night, pedestrian, sky, white, flat, *rest = hard_scenes(first.frame)
    return [first, night, pedestrian, second, sky, white, flat, third, *rest][:count]


def beside_result(scene: Scene, restored: Frame) -> Scene:
    """For a model that enlarges: the objects where they are in its result, and no clean frame of another size."""
    scale = len(restored) // len(scene.frame)
    return replace(scene, objects=parity.enlarge_boxes(scene.objects, scale), clean=scene.clean if scale == 1 else None)


def prepare_cases(scenes: Sequence[Scene], reference: Reference, formats: Formats) -> list[Case]:
    cases = []
    for scene in tqdm(scenes, desc="The reference and its noise floor", unit="frame"):
        camera_frame = formats.rgb_to_input(scene.frame)
        seen = replace(scene, frame=formats.input_to_rgb(camera_frame))
        restored, floor = reference.answer(seen.frame, seen.objects)
        cases.append(Case(beside_result(seen, restored), camera_frame, restored, floor, parity.budget_for(floor)))
    return cases


def with_int8_budget(cases: Sequence[Case], budget: Int8Budget, with_truth: bool) -> list[Case]:
    if with_truth:
        budget = budget.measured_on([(c.reference, c.scene.clean) for c in cases if c.scene.clean is not None])
    return [replace(case, budget=budget.for_frame(case.floor, case.scene.hard)) for case in cases]


def check_fall_in_psnr(goldens: Sequence[Golden], budget: Int8Budget) -> None:
    fall = -fmean(golden.psnr_change for golden in goldens if golden.psnr_change is not None)
    if fall > budget.max_loss:
        raise ParityError(f"PSNR against the ground truth falls by {fall:.2f} dB; it may fall by {budget.max_loss}")


def is_implausible(case: Case) -> bool:
    """Whether the reference looks as if it had been given the wrong range, which parity cannot show."""

    def is_ruined(frame: Frame) -> bool:
        return bool(frame.std(axis=(0, 1)).max() < 2 or ((frame == 0) | (frame == 255)).mean() > 0.5)

    return is_ruined(case.reference) and not is_ruined(case.scene.frame)


def is_blind(cases: Sequence[Case]) -> bool:
    return any(case.floor["psnr"] < BLIND_BELOW_DB for case in cases if not case.scene.hard)


def judge(restore: Callable[[Case], Frame], cases: Sequence[Case]) -> list[Golden]:
    """Raises at the first frame that is outside its budget."""
    goldens = []
    with tqdm(cases, desc="Parity gate", unit="frame") as progress:
        for case in progress:
            scene, restored = case.scene, restore(case)
            result = parity.measure(restored, case.reference, scene.objects)
            if breaches := parity.breaches(scene.name, result, case.budget):
                raise Refusal("; ".join(breaches), case)
            change = None
            if scene.clean is not None:
                change = round(parity.psnr(restored, scene.clean) - parity.psnr(case.reference, scene.clean), 3)
            goldens.append(
                Golden(
                    name=scene.name,
                    objects=list(scene.objects),
                    floor=case.floor,
                    budget=case.budget,
                    result=result,
                    psnr_change=change,
                )
            )
    return goldens


def judge_graph(model: ir.Model, cases: Sequence[Case], formats: Formats) -> list[Golden]:
    """Judges a deployed graph with every FP16 result rounded, as a GPU would."""
    session = open_session(round_every_half(model))

    def restore(case: Case) -> Frame:
        restored, finite = session.run(["restored", "finite"], {"frame": case.camera_frame})
        if not finite[0]:
            raise Refusal(f"frame '{case.scene.name}': the output is not finite", case)
        return formats.output_to_rgb(restored)

    return judge(restore, cases)
