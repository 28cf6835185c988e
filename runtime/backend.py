"""What the runtime asks of a backend."""

from __future__ import annotations

from typing import Any, Protocol

from numpy.typing import NDArray

from runtime.devices import Gpu
from runtime.images import Frame
from runtime.manifest import Graph


class Lane(Protocol):
    """One frame at a time through one graph. Lanes share their backend's weights and can run together."""

    def run(self, frame: Frame, out: NDArray[Any] | None) -> tuple[NDArray[Any], bool]:
        """The result, in `out` or in a new array, and whether it was finite."""

    def close(self) -> None: ...


class Backend(Protocol):
    name: str
    version: str
    gpu: Gpu | None

    def identity(self, graph: Graph) -> str:
        """All that decides this graph's results here: the file, the library, the device and the driver."""

    def open_lane(self, graph: Graph) -> Lane: ...

    def close(self) -> None: ...
