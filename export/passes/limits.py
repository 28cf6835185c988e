"""What every TensorRT from 10.3 on can read and build."""

#: The largest K that TensorRT builds.
LONGEST_SORT = 3840
#: The newest opset that TensorRT 10.3 reads, and the IR version that goes with it.
OPSET, IR_VERSION = 20, 9
