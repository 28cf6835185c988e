"""The field that a camera keeps from frame to frame."""

from __future__ import annotations

import math
from dataclasses import dataclass

from runtime.video.field import Field
from runtime.video.scenes import LARGEST_DRIFT, Glance, Moment, distance


@dataclass(frozen=True)
class KeptField:
    """The newest fit, and a smoothed field that moves towards it as time passes."""

    moment: Moment
    fitted: Field
    #: At `moment`: the smoothed field, and the frames' glances smoothed in the same way.
    smoothed: Field
    smoothed_glance: Glance
    #: The seconds in which the smoothed field covers 63% of its way. With 0 it is the newest fit.
    smooth: float

    def carried_to(self, moment: Moment) -> Field | None:
        """None if it is too old for that frame, or of another scene."""
        if not moment.may_borrow_from(self.moment):
            return None
        field, _ = self.smoothed_at(moment)
        return field

    def smoothed_at(self, moment: Moment) -> tuple[Field, Glance]:
        """Where the smoothed field and glance have come to by then."""
        lag = math.exp(-max(0, moment.seconds - self.moment.seconds) / self.smooth) if self.smooth else 0.0
        field = self.fitted + lag * (self.smoothed - self.fitted)
        glance = self.moment.glance + lag * (self.smoothed_glance - self.moment.glance)
        return field, glance


def keep_field(before: KeptField | None, fitted: Field, moment: Moment, smooth: float) -> KeptField:
    """What is kept once a frame's field is fitted. Its `smoothed` is `fitted` itself where nothing is smoothed."""
    if not smooth or before is None or before.moment.scene != moment.scene:
        return KeptField(moment, fitted, fitted, moment.glance, smooth)
    field, glance = before.smoothed_at(moment)
    # When the light changes quickly, as at the mouth of a tunnel, the field keeps up with it.
    kept = LARGEST_DRIFT / max(distance(glance, moment.glance), LARGEST_DRIFT)
    field, glance = fitted + kept * (field - fitted), moment.glance + kept * (glance - moment.glance)
    return KeptField(moment, fitted, field, glance, smooth)
