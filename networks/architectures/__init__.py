"""One file for each network, written to be read beside its paper."""
