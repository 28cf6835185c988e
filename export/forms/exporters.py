"""PyTorch's two exporters. A user's module goes through them in a process of its own, since they can crash."""

from __future__ import annotations

import faulthandler
import gc
import io
import logging
import os
import signal
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnxscript import opset20 as op
from onnxscript.function_libs.torch_lib.tensor_typing import TReal
from onnxscript.onnx_types import INT64
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from export.passes.limits import OPSET
from export.passes.shorten_sorts import STABLE
from export.sources.adapter import Adapted
from export.sources.blame import place_in, place_of, place_of_traced
from export.sources.onnx_files import fix_shapes
from export.sources.onnx_network import OnnxNetwork
from export.sources.wrapper import copy_of
from networks import Network
from onnx_graphs import producer_of
from runtime.errors import ModelError
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")

#: Under this key the new exporter lists the modules that each node came from, outermost first.
SCOPES = "pkg.torch.onnx.name_scopes"
_NAMES: dict[str, Any] = {"input_names": ["image"], "output_names": ["result"], "opset_version": OPSET}
_Exporter = Callable[[nn.Module, Size], ir.Model]


def export_module(module: nn.Module, size: Size) -> ir.Model:
    for chatty in ("torch.onnx", "onnxscript"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    if all(isinstance(x.wrapped, Network | OnnxNetwork) for x in module.modules() if isinstance(x, Adapted)):
        return _explaining(_new_exporter, module, size)
    newer = None
    try:
        if not _selects_by_value(newer := _in_a_child(_new_exporter, module, size)):
            return newer
        refusal = "PyTorch exports it with shapes that depend on the pixels"
    except ModelError as error:
        refusal = str(error)
    try:
        older = _in_a_child(_older_exporter, module, size)
    except ModelError as error:
        if newer is None:
            raise ModelError(f"{refusal}\nWith its older exporter, {error}") from None
        return newer
    if newer is not None and _selects_by_value(older):
        return newer
    logger.warning(f"{refusal}\nTaking its older exporter (dynamo=False); the gate judges what that gives")
    return older


def _selects_by_value(model: ir.Model) -> bool:
    return any(node.op_type == "NonZero" for node in model.graph.all_nodes())


def name_scopes(nodes: list[ir.Node]) -> None:
    """From the names that the older exporter gives: "/body/body.0/conv/Conv" is in body.0.conv."""
    for node in nodes:
        path: list[str] = []
        for part in filter(None, (node.name or "").split("/")[:-1]):
            atoms = part.split(".")  # A numbered module repeats the end of its parent's path.
            repeated = next((n for n in range(len(atoms) - 1, 0, -1) if path[-n:] == atoms[:n]), 0)
            path += atoms[repeated:]
        node.metadata_props.setdefault(SCOPES, repr([".".join(path), node.op_type]))


def _sort_with_stable(self: TReal, stable: bool, dim: int = -1, descending: bool = False) -> tuple[TReal, INT64]:
    """Translates a sort that names `stable`, which the exporter cannot, and marks it if it is."""
    found: Any = op.TopK(self, op.Gather(op.Shape(self), [dim]), axis=dim, largest=descending)  # type: ignore[type-var]
    if stable:
        producer_of(found[0]).metadata_props[STABLE] = "1"
    return found


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Pauses the collector. The exporter makes millions of small objects, and scanning them is slow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _new_exporter(module: nn.Module, size: Size) -> ir.Model:
    image = torch.empty(1, 3, size.height, size.width)
    table: dict[Any, Any] = {torch.ops.aten.sort.stable: _sort_with_stable}
    with _no_garbage_collection():
        program = torch.onnx.export(
            module, (image,), dynamo=True, optimize=False, verbose=False, custom_translation_table=table, **_NAMES
        )
    assert program is not None
    return program.model


class _Decisions(TorchDispatchMode):
    """Each number that a model takes out of a tensor, to branch on or to compute with, and where."""

    def __init__(self) -> None:
        super().__init__()
        self.taken: list[tuple[str, str]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, int | float):
            self.taken.append((repr(result), place_in(list(traceback.walk_stack(None))[::-1])))
        return result


def _older_exporter(module: nn.Module, size: Size) -> ir.Model:
    """It records one run, so whatever the model decided from that run's pixels would hold for every frame."""
    image, runs = torch.rand(1, 3, size.height, size.width, generator=torch.Generator().manual_seed(0)), []
    for frame in (image, torch.zeros_like(image), torch.ones_like(image)):
        with _Decisions() as decisions:
            copy_of(module)(frame)
        runs.append(decisions.taken)
    if changing := [taken for taken in zip(*runs, strict=False) if len(set(taken)) > 1]:
        raise ModelError(f"what the model decides from the pixels{changing[0][0][1]} would be frozen; use torch.where")
    if any(isinstance(child, torch.jit.ScriptModule) for child in module.modules()):
        module = torch.jit.trace(module, image, check_trace=False)  # Or it refuses to call that child.
    torch.onnx.export(module, (image,), content := io.BytesIO(), dynamo=False, **_NAMES)  # type: ignore[arg-type]
    model = ir.from_proto(onnx.load_from_string(content.getvalue()))
    name_scopes(list(model.graph))
    return fix_shapes(model, {"image": image.shape})


def _explaining(exporter: _Exporter, module: nn.Module, size: Size) -> ir.Model:
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            return exporter(module, size)
    except MemoryError:
        raise
    except Exception as error:  # The exporters' errors share no base class, and the user's code runs within them.
        causes: list[BaseException] = [error]
        while (cause := causes[-1].__cause__) and not isinstance(causes[-1], ModelError):
            causes.append(cause)
        reason = str(causes[-1]).strip().partition("\n")[0]
        if isinstance(causes[-1], ModelError):
            raise ModelError(reason) from error
        place = next(filter(None, map(place_of, reversed(causes))), "") or _place_of_node(causes)
        raise ModelError(f"PyTorch cannot export it{place}: {reason}") from error


def _place_of_node(causes: list[BaseException]) -> str:
    """An operator with no translation fails after the model has run. Its node remembers where it came from."""
    frames = (frame for cause in causes for frame, _ in traceback.walk_tb(cause.__traceback__))
    nodes = [node for frame in frames if isinstance(node := frame.f_locals.get("node"), torch.fx.Node)]
    return place_of_traced(nodes[-1].meta) if nodes else ""


def _in_a_child(exporter: _Exporter, module: nn.Module, size: Size) -> ir.Model:
    """By a fork, since a module need not be picklable."""
    with tempfile.TemporaryDirectory() as folder:
        graph, refusal = Path(folder, "graph.onnx"), Path(folder, "refusal")
        with warnings.catch_warnings(), _no_garbage_collection():
            warnings.simplefilter("ignore", DeprecationWarning)  # Of threads, which the child leaves alone.
            if (child := os.fork()) == 0:
                gc.freeze()  # Collecting a session of ONNX Runtime would wait for threads that the child lacks.
        if child == 0:
            status = 1
            try:
                faulthandler.disable()
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The exporter prints its whole graph when it fails.
                torch.set_num_threads(1)  # The parent's pool of threads is not here.
                # Nor can a fork use CUDA, whose random state the exporter would save.
                torch.cuda.is_available = torch.accelerator.is_available = lambda: False
                ir.save(_explaining(exporter, module, size), graph)
                status = 0
            except Exception as error:
                refusal.write_text(str(error) or type(error).__name__, errors="replace")
            finally:
                os._exit(status)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise
        if status == 0:
            return ir.load(graph)
        ending = signal.strsignal(-status) if status < 0 else f"status {status}"
        raise ModelError(refusal.read_text() if refusal.exists() else f"PyTorch's exporter crashed on it ({ending})")
