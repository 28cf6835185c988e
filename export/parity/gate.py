"""The parity gate: a graph must be as close to PyTorch as PyTorch is to itself. docs/parity.md gives the reasons."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import onnx_ir as ir
from tqdm import tqdm

from calibration.fp16.accumulators import Accumulator
from calibration.int8.budget import Int8Budget
from export.parity.emulated_devices import EmulatedDevice
from export.parity.reference import Reference
from onnx_graphs import open_session
from runtime.bundle import parity
from runtime.bundle.formats import Formats
from runtime.bundle.manifest import Golden
from runtime.errors import ParityError
from runtime.frames import Frame, Size
from weather import Scene, hard_scenes

#: A PSNR floor of this or more gets the strictest budget.
_QUIET_DB = 50
#: The emulated device on which a graph must show that it has room. It is a harsh one, though not always the worst.
ROOM_DEVICE = EmulatedDevice(Accumulator(8, taps_inside=True), ties="reversed")
#: On it, a graph may use this share of what a real device is allowed beyond the gate's budget.
_SHARE_OF_ALLOWANCE = 0.5
#: How many frames it runs.
_ROOM_FRAMES = 3


@dataclass(frozen=True)
class Case:
    #: Its frame is RGB, as the network sees it after any conversion.
    scene: Scene
    #: In the bundle's input format.
    camera_frame: Frame
    reference: Frame
    floor: parity.Measures
    budget: parity.Measures
    #: Whether it is the user's, or made from theirs; and whether the bundle keeps its pixels as a golden.
    is_own: bool = False
    is_stored: bool = True

    @cached_property
    def is_blind(self) -> bool:
        """Whether the reference's chaos would let a wrong result pass on it, such as its own mirror image."""
        if self.floor["psnr"] < parity.BLIND_BELOW_DB:
            return True
        if self.scene.hard or self.floor["psnr"] >= _QUIET_DB:
            return False
        mirrored = parity.measure(self.reference[:, ::-1], self.reference, self.scene.objects)
        return not parity.breaches("", mirrored, parity.device_budget(parity.budget_for(self.floor)))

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
    """Fits a scene to a result that may be enlarged: scales its object boxes, and then drops its clean frame."""
    scale = len(restored) // len(scene.frame)
    return replace(scene, objects=parity.enlarge_boxes(scene.objects, scale), clean=scene.clean if scale == 1 else None)


def prepare_cases(
    scenes: Sequence[Scene], reference: Reference, formats: Formats, built_in: Collection[str] = ()
) -> list[Case]:
    """`built_in` names the scenes that hold nothing of the user's, whose results may be cached."""
    cases = []
    for scene in tqdm(scenes, desc="The reference and its noise floor", unit="frame"):
        camera_frame = formats.rgb_to_input(scene.frame)
        seen = replace(scene, frame=formats.input_to_rgb(camera_frame))
        restored, floor = reference.answer(seen.frame, seen.objects, is_built_in=scene.name in built_in)
        cases.append(Case(beside_result(seen, restored), camera_frame, restored, floor, parity.budget_for(floor)))
    return cases


def with_int8_budget(cases: Sequence[Case], budget: Int8Budget, with_truth: bool) -> list[Case]:
    if with_truth:
        pairs = [(case.reference, case.scene.clean) for case in cases if case.scene.clean is not None]
        budget = budget.measured_on(pairs)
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
    return all(case.is_blind for case in cases if not case.scene.hard)


def judge(restore: Callable[[Case], Frame], cases: Sequence[Case], first: Case | None = None) -> list[Golden]:
    """Raises at the first frame that is outside its budget. `first` is tried first, as the likeliest to be."""
    goldens = {}
    order = list(range(len(cases)))
    if first is not None:
        order.sort(key=lambda index: cases[index].scene is not first.scene)
    with tqdm(order, desc="Parity gate", unit="frame") as progress:
        for index in progress:
            case = cases[index]
            scene, restored = case.scene, restore(case)
            result = parity.measure(restored, case.reference, scene.objects)
            breaches = parity.breaches(scene.name, result, case.budget)
            if breaches:
                raise Refusal("; ".join(breaches), case)
            change = None
            if scene.clean is not None:
                change = round(parity.psnr(restored, scene.clean) - parity.psnr(case.reference, scene.clean), 3)
            goldens[index] = Golden(
                name=scene.name,
                objects=list(scene.objects),
                floor=case.floor,
                budget=case.budget,
                result=result,
                psnr_change=change,
                hard=scene.hard,
                blind=case.is_blind,
            )
    return [goldens[index] for index in range(len(cases))]


def running(model: ir.Model, device: EmulatedDevice, formats: Formats) -> Callable[[Case], Frame]:
    """A function that restores a case's frame with this graph, on this emulated device."""
    session = open_session(device.emulating(model))

    def restore(case: Case) -> Frame:
        restored, finite = session.run(["restored", "finite"], {"frame": case.camera_frame})
        if not finite[0]:
            raise Refusal(f"frame '{case.scene.name}': the output is not finite", case)
        return formats.output_to_rgb(restored)

    return restore


def judge_graph(model: ir.Model, cases: Sequence[Case], formats: Formats, first: Case | None = None) -> list[Golden]:
    """Judges a deployed graph with every FP16 result rounded, as a GPU would."""
    return judge(running(model, EmulatedDevice(), formats), cases, first)


def prove_room(model: ir.Model, cases: Sequence[Case], goldens: Sequence[Golden], formats: Formats) -> list[Golden]:
    """Runs the stored goldens that are nearest their budgets on ROOM_DEVICE, and returns all with those results."""
    stored = [index for index, case in enumerate(cases) if case.is_stored]
    tightest = sorted(stored, key=lambda index: parity.room_in(goldens[index].result, goldens[index].budget))
    restore, proved = running(model, ROOM_DEVICE, formats), list(goldens)
    for index in tqdm(tightest[:_ROOM_FRAMES], desc="On an emulated GPU", unit="frame"):
        case = cases[index]
        result = parity.measure(restore(case), case.reference, case.scene.objects)
        breaches = parity.breaches(case.scene.name, result, parity.device_budget(case.budget, _SHARE_OF_ALLOWANCE))
        if breaches:
            raise Refusal(f"it leaves too little room for a GPU ({ROOM_DEVICE}): {'; '.join(breaches)}", case)
        proved[index] = goldens[index].model_copy(update={"emulated": result})
    return proved
