"""Tracing is the slowest step of most tests, so the suite traces each network once, for all its processes."""

import hashlib
import inspect

import onnx_ir as ir
import torch

from export.forms import tracing
from runtime.files import replacing


class _Unknown(Exception):
    """The module holds something that `_described` cannot describe, so its trace is not shared."""


def share_traces(folder, monkeypatch):
    trace = tracing.trace

    def trace_once(module, size):
        try:
            description = repr([size, torch.onnx.export.__qualname__, *map(_described, module.named_modules())])
        except _Unknown:
            return trace(module, size)
        path = folder / f"{hashlib.sha256(description.encode()).hexdigest()}.onnx"
        if path.exists():
            return ir.load(path)
        model = trace(module, size)
        with replacing(path) as partial:
            ir.save(model, partial)
        return model

    monkeypatch.setattr(tracing, "trace", trace_once)


def _described(value):
    """A description of all that decides a trace: settings, weights, and where each method is defined.

    The methods are part of it because a test may replace one.
    """
    if isinstance(value, torch.jit.ScriptModule):
        raise _Unknown
    if isinstance(value, torch.nn.Module):
        methods = [function.__code__ for _, function in inspect.getmembers(type(value), inspect.isfunction)]
        attributes = {name: content for name, content in vars(value).items() if name != "_modules"}
        places = [(code.co_filename, code.co_firstlineno) for code in methods]
        return type(value).__qualname__, places, _described(attributes)
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, hashlib.sha256(value.detach().numpy().tobytes()).hexdigest()
    if isinstance(value, dict):
        return _described(list(value.items()))
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if inspect.isfunction(value) and value.__closure__ is None:
        code = value.__code__
        return code.co_filename, code.co_firstlineno, code.co_code, code.co_names, _described(code.co_consts)
    if " at 0x" in repr(value) or "..." in repr(value):  # An address, or a repr that leaves something out.
        raise _Unknown
    return repr(value)
