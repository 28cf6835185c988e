"""The reference networks, and their checkpoints."""

from networks.base import Network, restore_frame, restore_values
from networks.catalogue import PRESETS
from networks.checkpoints import BUILT_IN, STARTER, Checkpoint, load, open_checkpoint, recognised, serialise
from networks.tensor_files import CheckpointError

__all__ = [
    "BUILT_IN",
    "PRESETS",
    "STARTER",
    "Checkpoint",
    "CheckpointError",
    "Network",
    "load",
    "open_checkpoint",
    "recognised",
    "restore_frame",
    "restore_values",
    "serialise",
]
