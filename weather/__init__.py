"""Synthetic haze, rain and snow, and the built-in frames."""

from weather.builtin import Scene, calibration_scenes, ordinary_scenes
from weather.hard import hard_scenes, in_thick_fog
from weather.synthesis import KINDS, add_weather

__all__ = ["KINDS", "Scene", "add_weather", "calibration_scenes", "hard_scenes", "in_thick_fog", "ordinary_scenes"]
