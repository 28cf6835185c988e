"""Checks that need a real GPU. Each imports only what it uses, so they run on a machine with little installed."""
