"""What the runtime asks of a backend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from numpy.typing import NDArray

from runtime.backends.devices import Gpu
from runtime.backends.table import BackendKind
from runtime.bundle.field_steps import Layout, StepName
from runtime.bundle.manifest import Candidate, Graph
from runtime.frames import Frame


class Runner(Protocol):
    """One frame at a time through one graph. Runners share their backend's weights and can run together."""

    @property
    def uses_cuda_graph(self) -> bool: ...

    def run(self, frame: Frame, out: NDArray[Any] | None) -> tuple[NDArray[Any], bool]:
        """The result, in `out` or in a new array, and whether it was finite."""

    def close(self) -> None: ...


class Step(Protocol):
    """One of the field's small graphs, for one call at a time."""

    def run(self, inputs: Mapping[str, Any], out: Any) -> None:
        """On NumPy arrays; and on the runtime's own device arrays, if the backend takes those."""

    def close(self) -> None: ...


class Backend(Protocol):
    kind: BackendKind
    version: str
    #: The graphs that it serves.
    candidate: Candidate
    gpu: Gpu | None
    #: Whether the bundle has the field's steps for it.
    has_steps: bool

    def identity(self, graph: Graph) -> str:
        """All that decides this graph's results here: the file, the library, the device and the driver."""

    def file(self, graph: Graph) -> str:
        """The name of the bundle's file that it runs for this graph."""

    def open_runner(self, graph: Graph) -> Runner: ...

    def open_step(self, layout: Layout, name: StepName) -> Step: ...

    def close(self) -> None: ...
