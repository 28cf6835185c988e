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
    """Takes PyTorch's new exporter. For a user's module, it falls back on the older one where that does better."""
    for chatty in ("torch.onnx", "onnxscript"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    adapted = [child.wrapped for child in module.modules() if isinstance(child, Adapted)]
    is_all_our_code = all(isinstance(network, Network | OnnxNetwork) for network in adapted)
    if is_all_our_code:
        return _explaining(_new_exporter, module, size)
    newer = None
    try:
        newer = _in_a_child(_new_exporter, module, size)
        if not _selects_by_value(newer):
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
    """Gives nodes the SCOPES that the older exporter puts in their names: "/body/body.0/conv/Conv" is body.0.conv's."""
    for node in nodes:
        path: list[str] = []
        for part in filter(None, (node.name or "").split("/")[:-1]):
            atoms = part.split(".")
            # The name of a numbered module, such as body.0, repeats the end of its parent's path.
            overlaps = [count for count in range(1, len(atoms)) if path[-count:] == atoms[:count]]
            path += atoms[max(overlaps, default=0) :]
        node.metadata_props.setdefault(SCOPES, repr([".".join(path), node.op_type]))


def _sort_with_stable(self: TReal, stable: bool, dim: int = -1, descending: bool = False) -> tuple[TReal, INT64]:
    """Translates a sort with a `stable` argument, which the exporter cannot do, and marks the TopK of a stable one."""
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
    """Records each Python number that a model takes out of a tensor, as `.item()` or an `if` does, and where."""

    def __init__(self) -> None:
        super().__init__()
        self.taken: list[tuple[str, str]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, int | float):
            outermost_first = reversed(list(traceback.walk_stack(None)))
            self.taken.append((repr(result), place_in(outermost_first)))
        return result


def _check_decisions(module: nn.Module, image: torch.Tensor) -> None:
    """Refuses a model that decides differently on this image, black and white.

    The older exporter records one run, so what the model decided from that run's pixels would hold for every frame.
    """
    runs = []
    for frame in (image, torch.zeros_like(image), torch.ones_like(image)):
        with _Decisions() as decisions:
            copy_of(module)(frame)
        runs.append(decisions.taken)
    for in_each_run in zip(*runs, strict=False):
        if len(set(in_each_run)) > 1:
            _, place = in_each_run[0]
            raise ModelError(f"what the model decides from the pixels{place} would be frozen; use torch.where")


def _older_exporter(module: nn.Module, size: Size) -> ir.Model:
    image = torch.rand(1, 3, size.height, size.width, generator=torch.Generator().manual_seed(0))
    _check_decisions(module, image)
    if any(isinstance(child, torch.jit.ScriptModule) for child in module.modules()):
        # The exporter refuses to call a TorchScript child, unless the whole module is TorchScript.
        module = torch.jit.trace(module, image, check_trace=False)
    content = io.BytesIO()
    torch.onnx.export(module, (image,), content, dynamo=False, **_NAMES)  # type: ignore[arg-type]
    model = ir.from_proto(onnx.load_from_string(content.getvalue()))
    name_scopes(list(model.graph))
    return fix_shapes(model, {"image": image.shape})


def _explaining(exporter: _Exporter, module: nn.Module, size: Size) -> ir.Model:
    """Runs the exporter, and turns a failure into a ModelError that gives its root cause and its place in the model."""
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            return exporter(module, size)
    except MemoryError:
        raise
    except Exception as error:  # The exporters' errors share no base class, and the user's code runs within them.
        causes = _causes_of(error)
        reason = str(causes[-1]).strip().partition("\n")[0]
        if isinstance(causes[-1], ModelError):
            raise ModelError(reason) from error
        raise ModelError(f"PyTorch cannot export it{_place_of_failure(causes)}: {reason}") from error


def _causes_of(error: BaseException) -> list[BaseException]:
    """The error and the chain of its causes, down to the root or to the first ModelError."""
    causes = [error]
    while error.__cause__ is not None and not isinstance(error, ModelError):
        error = error.__cause__
        causes.append(error)
    return causes


def _place_of_failure(causes: list[BaseException]) -> str:
    for cause in reversed(causes):
        place = place_of(cause)
        if place:
            return place
    # An operator with no translation fails after the model has run, so no traceback passes through the model.
    # The node that the exporter was working on says where it came from.
    last_node = None
    for cause in causes:
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            node = frame.f_locals.get("node")
            if isinstance(node, torch.fx.Node):
                last_node = node
    return "" if last_node is None else place_of_traced(last_node.meta)


def _in_a_child(exporter: _Exporter, module: nn.Module, size: Size) -> ir.Model:
    """Runs the exporter in a child process. The child is forked, since a module need not be picklable."""
    with tempfile.TemporaryDirectory() as folder:
        graph, refusal = Path(folder, "graph.onnx"), Path(folder, "refusal")
        with warnings.catch_warnings(), _no_garbage_collection():
            # Python warns of forking a process that has threads. The child does not use them.
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
            if child == 0:
                gc.freeze()  # Collecting a session of ONNX Runtime would wait for threads that the child lacks.
        if child == 0:
            status = 1
            try:
                faulthandler.disable()
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The exporter prints its whole graph when it fails.
                torch.set_num_threads(1)  # A fork has none of the parent's threads.
                # Hide CUDA: a fork cannot use it, and the exporter would try to save its random state.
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
