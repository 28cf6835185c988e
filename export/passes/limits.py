"""What every TensorRT from 10.3 on can read and build."""

#: The largest K that TensorRT builds.
LONGEST_SORT = 3840
#: A tensor holds fewer values than this.
TENSOR_LIMIT = 2**31
#: A pooling window of two axes holds fewer values than this.
POOLING_LIMIT = 100_000
#: The newest opset that TensorRT 10.3 reads, and the IR version that goes with it.
OPSET, IR_VERSION = 20, 9


#: An engine sorts this many values at once. Of a longer row it keeps the K best so far, and takes more beside them.
_TILE = 4096


def sorts_in_series(length: int, k: int) -> int:
    """How many sorts one TopK takes, one after another, on one multiprocessor a row."""
    return 1 if length <= _TILE else -(-length // (_TILE - k))
