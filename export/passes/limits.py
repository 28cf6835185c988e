"""What every TensorRT from 10.3 on can read and build."""

import math

#: The largest K that TensorRT builds.
LONGEST_SORT = 3840
#: A tensor holds fewer values than this.
TENSOR_LIMIT = 2**31
#: A pooling window of two axes holds fewer values than this.
POOLING_LIMIT = 100_000
#: The newest opset that TensorRT 10.3 reads, and the IR version that goes with it.
OPSET, IR_VERSION = 20, 9

#: An engine's TopK sorts this many values at once. It works through a longer row in steps: each step sorts the K best
#: so far together with as many new values as fit.
_TILE = 4096


def sorts_in_series(length: int, k: int) -> int:
    """How many such steps a TopK takes. They run one after another, since each row gets only one multiprocessor."""
    return 1 if length <= _TILE else math.ceil(length / (_TILE - k))


def top_k_takes_axis(axis: int, rank: int) -> bool:
    """TensorRT's TopK works only along one of a tensor's last four axes. `axis` counts from 0."""
    return axis >= rank - 4
