"""Measurements of the toolkit."""
