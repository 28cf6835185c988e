"""A user's detector: opening it, reading its boxes, and judging what a restorer does for it."""

from detection.arguments import add_detector_arguments, classes_from, detector_from
from detection.boxes import Box, overlaps
from detection.classes import COCO_NAMES, Classes, read_names
from detection.contrast import clahe
from detection.detector import Detector, open_detector
from detection.labels import Labels, find_labels, images_of, open_labels
from detection.letterbox import Letterbox
from detection.matches import Matches
from detection.verdict import Change, ap50_change, paired_change, verdict

__all__ = [
    "COCO_NAMES",
    "Box",
    "Change",
    "Classes",
    "Detector",
    "Labels",
    "Letterbox",
    "Matches",
    "add_detector_arguments",
    "ap50_change",
    "clahe",
    "classes_from",
    "detector_from",
    "find_labels",
    "images_of",
    "open_detector",
    "open_labels",
    "overlaps",
    "paired_change",
    "read_names",
    "verdict",
]
