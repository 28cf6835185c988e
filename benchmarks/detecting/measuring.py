"""The whole measurement, from a command's options to its results."""

from __future__ import annotations

import argparse
import logging
from collections.abc import Sequence

from benchmarks.detecting.footage import Footage
from benchmarks.detecting.gallery import Gallery
from benchmarks.detecting.sightings import Watcher
from benchmarks.detecting.tables import report_with_boxes, report_without_boxes
from benchmarks.detecting.treatments import open_treatments
from benchmarks.report.results import Results
from benchmarks.subjects.subject import Subject
from detection import detector_from, find_labels, images_of, open_labels
from runtime.errors import FrameError
from runtime.media.pictures import Settings

logger = logging.getLogger("fairweather.benchmarks")

_MOST_WITHOUT_BOXES = 1000


def measure_detection(
    args: argparse.Namespace, subjects: Sequence[Subject], settings: Settings, results: Results
) -> None:
    """`args` has the options of `add_detection_arguments`."""
    footage = Footage(images_of(args.images), args.topic, args.rate, args.clear)
    if (settings.smooth or settings.every > 1) and not footage.has_video:
        raise FrameError(f"--every and --smooth are for video. If the images of {args.images} are one, give its --rate")
    detector = detector_from(args)
    boxes = None if args.no_boxes else args.boxes or find_labels(footage.path)
    logger.info(f"Boxes: {boxes or 'none, so objects are counted; --boxes names them'}")
    labels = open_labels(boxes, detector.names) if boxes else None
    treatments = open_treatments(subjects, settings)
    gallery = Gallery(args.confidence) if results.html else None

    most = args.most or (None if labels else _MOST_WITHOUT_BOXES)
    if most and most < footage.frames:
        logger.info(f"Scoring {most:,} of the {footage.frames:,} frames, drawn at random; --most sets how many")
    watcher = Watcher(detector, treatments, results, labels, gallery)
    sightings = watcher.watch(footage.moments(results), footage.frames, most)
    report = report_with_boxes if labels else report_without_boxes
    report(sightings, detector, treatments, args.confidence, results)
    if gallery:
        results.comparisons += gallery.comparisons()
