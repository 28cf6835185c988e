"""Frames go in at the cameras' pace, and come out in order: restored, or else carried or raw, and marked."""

from runtime.live.pipeline import LivePipeline
from runtime.live.results import Result, Statistics

__all__ = ["LivePipeline", "Result", "Statistics"]
