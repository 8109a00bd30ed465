"""A fixed sequence of GPU work, launched as one CUDA graph."""

from collections.abc import Callable

import torch


class Replayed:
    """Calls `work`, which must keep all its state in tensors that it changes in place."""

    def __init__(self, work: Callable[[], None], device: torch.device, capture: bool) -> None:
        self._work, self._device, self._capture = work, device, capture
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if not self._capture:
            self._work()
            return
        with torch.cuda.device(self._device):
            if self._graph is not None:
                self._graph.replay()
                return
            # Capture needs a warm-up on another stream. That does this call's work; capturing does none.
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self._work()
            torch.cuda.current_stream().wait_stream(side)
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=side):
                self._work()
