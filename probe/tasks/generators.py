"""A private state of the global random generators, for an environment that draws from them."""

import pickle
import random
from typing import Any, ClassVar
from weakref import WeakSet

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


class OwnGenerators:
    """Inside `with`, the global generators of NumPy, PyTorch and Python have this object's state.

    Attributes:
        with_python: Whether that includes Python's, whose state is ten times as slow to exchange.
        python_was_used: Whether anything has drawn from Python's.
    """

    _open: ClassVar[WeakSet["OwnGenerators"]] = WeakSet()
    _callers_numpy: ClassVar[dict[str, Any]] = {}

    def __init__(self) -> None:
        import torch  # here, as naming a task needs no PyTorch

        callers = np.random.get_state(legacy=False)
        if callers["has_gauss"] or not self._open:
            self._callers_numpy.update(callers)
        self._open.add(self)
        self._torch_generator, self._new_torch_generator = torch.default_generator, torch.Generator
        self.with_python, self.python_was_used = True, False
        self.seed(0)

    def seed(self, seed: int) -> None:
        """The streams are unrelated to those of a learner that has the same seed."""
        mixed = int(np.random.SeedSequence(seed, spawn_key=(1,)).generate_state(1)[0])
        self._numpy: Any = np.random.MT19937(mixed)
        self._torch = self._new_torch_generator().manual_seed(mixed).get_state()
        self._python = random.Random(mixed).getstate()

    def _exchange(self) -> None:
        numpy_state, torch_state = get_bit_generator(), self._torch_generator.get_state()
        set_bit_generator(self._numpy)
        self._torch_generator.set_state(self._torch)
        self._numpy, self._torch = numpy_state, torch_state

    def __enter__(self) -> None:
        self._exchange()
        if self.with_python:
            self._callers_python = random.getstate()
            random.setstate(self._python)

    def __exit__(self, *_: object) -> None:
        self._exchange()
        if self.with_python:
            before, self._python = self._python, random.getstate()
            self.python_was_used = self.python_was_used or before != self._python
            random.setstate(self._callers_python)

    def close(self) -> None:
        """NumPy draws normal numbers in pairs, and an exchange drops the spare one. It is put back here."""
        self._open.discard(self)
        before, now = self._callers_numpy, np.random.get_state(legacy=False)
        if before["has_gauss"] and pickle.dumps(before["state"]) == pickle.dumps(now["state"]):
            np.random.set_state(before)
