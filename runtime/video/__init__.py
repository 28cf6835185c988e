"""Restoring frames that follow each other: a camera's field is kept, smoothed and carried. See docs/video.md."""
