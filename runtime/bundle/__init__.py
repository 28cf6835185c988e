"""The bundle: its folder, manifest and pixel formats, its goldens, and the measures of parity."""
