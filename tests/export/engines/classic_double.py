"""Installed as `tensorrt`: the real bindings of TensorRT-RTX, less what only RTX has, with a builder that records."""

import builtins
import json
import os

import tensorrt_rtx
from tensorrt_rtx import *  # noqa: F403

__version__ = os.environ["DOUBLE_VERSION"]
del ComputeCapability  # noqa: F821


_flags = {
    name: flag for name, flag in tensorrt_rtx.BuilderFlag.__members__.items() if name != "REQUIRE_USER_ALLOCATION"
}
if __version__.startswith("10.3."):
    del _flags["STRICT_NANS"]
BuilderFlag = type("BuilderFlag", (), {**_flags, "__members__": _flags})


class Builder(tensorrt_rtx.Builder):
    def create_network(self, flags):
        self.network_flags = flags
        return super().create_network(flags)

    def build_serialized_network(self, network, config):
        if os.environ.get("DOUBLE_FAILS"):
            os.abort()
        flags = tensorrt_rtx.BuilderFlag.__members__
        record = {
            "strongly_typed": builtins.bool(
                self.network_flags & 1 << int(tensorrt_rtx.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
            ),
            "flags": [name for name, flag in flags.items() if config.get_flag(flag)],
            "outputs": [network.get_output(i).name for i in range(network.num_outputs)],
            "device": os.environ["CUDA_VISIBLE_DEVICES"],
            "aux": config.max_aux_streams != 0,
        }
        return json.dumps(record).encode()
