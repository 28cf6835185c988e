import shutil

import onnxruntime
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema

from export.triton_repository import write_repository
from runtime import FairweatherError
from runtime.bundle.folder import Bundle
from runtime.bundle.formats import Formats
from tests.helpers import command, succeeds

TYPES = {"tensor(uint8)": schema.TYPE_UINT8, "tensor(float)": schema.TYPE_FP32, "tensor(int32)": schema.TYPE_INT32}


def read_config(model):
    return text_format.Parse((model / "config.pbtxt").read_text(), schema.ModelConfig())


def test_without_a_classic_engine_the_graph_is_served(red_halver, gpu, tmp_path):
    bundle = gpu.with_engine(red_halver(formats=Formats("nv12", "tensor")), tmp_path, "rtx")
    assert "ONNX graph" in succeeds(command("export.triton_repository", bundle, "--out", tmp_path / "models"))
    shutil.rmtree(bundle)
    (model,) = (tmp_path / "models").iterdir()
    config = read_config(model)
    assert (config.name, config.platform, config.max_batch_size) == (model.name, "onnxruntime_onnx", 0)
    session = onnxruntime.InferenceSession(model / "1" / "model.onnx" / "model.onnx")
    stated = [(tensor.name, tensor.data_type, list(tensor.dims)) for tensor in (*config.input, *config.output)]
    in_graph = [*session.get_inputs(), *session.get_outputs()]
    assert stated == [(tensor.name, TYPES[tensor.type], tensor.shape) for tensor in in_graph]


def test_a_classic_engine_is_served_as_it_is(red_halver, gpu, tmp_path):
    bundle = Bundle(gpu.with_engine(red_halver(), tmp_path, "classic"))
    write_repository(bundle, tmp_path / "models", "front")
    model = tmp_path / "models" / "front_64x48"
    config = read_config(model)
    assert config.platform == "tensorrt_plan" and config.cc_model_filenames == {"8.6": config.default_model_filename}
    (engine,) = bundle.manifest.graphs[0].engines
    assert (model / "1" / config.default_model_filename).read_bytes() == bundle.read(engine.file)
    with pytest.raises(FairweatherError, match="exists already"):
        write_repository(bundle, tmp_path / "models", "front")
    with pytest.raises(FairweatherError, match="cannot name a model"):
        write_repository(bundle, tmp_path / "models", 'a" b')
