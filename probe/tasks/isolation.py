"""A user's environment, kept apart from all else in the process, and watched for failures and hangs."""

import logging
import pickle
import random
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, SupportsFloat
from weakref import WeakSet, WeakValueDictionary

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from probe.errors import ProbeError
from probe.user_code import is_library

logger = logging.getLogger(__name__)
PATIENCE_SECONDS = 20.0
_POLL_SECONDS = 0.5
_WATCHED_STEPS = 256
_calls: dict[int, tuple["Isolated", str]] = {}  # by thread, the call that an environment is in
_made: WeakValueDictionary[int, gymnasium.Env] = WeakValueDictionary()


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


class SharedState(ProbeError):
    """Copies of an environment would disturb each other."""


def _users_line(stack: traceback.StackSummary) -> str:
    """The innermost place in a user's own file, as a phrase."""
    theirs = [one for one in stack if not one.filename.startswith("<frozen") and not is_library(one.filename)]
    return f", at line {theirs[-1].lineno} of {Path(theirs[-1].filename).name}" if theirs else ""


def _warn_of_hangs() -> None:
    """A slow simulator cannot be told from a stuck one, so nothing is stopped."""
    seen: dict[int, tuple[object, int, float]] = {}
    while True:
        time.sleep(_POLL_SECONDS)
        for thread, call in _calls.copy().items():
            last, polls, due = seen.get(thread, (None, 0, 0))
            polls, due = (polls + 1, due) if last is call else (0, PATIENCE_SECONDS)
            if polls * _POLL_SECONDS >= due and (frame := sys._current_frames().get(thread)):
                logger.warning(
                    f"{call[0].name} has spent {due:g} s {call[0].doing(call[1])}"
                    f"{_users_line(traceback.extract_stack(frame))}. If it is stuck, press Ctrl-C. "
                    "Finished runs are kept."
                )
                due *= 3
            seen[thread] = call, polls, due


@cache
def _start_watching() -> None:
    threading.Thread(target=_warn_of_hangs, daemon=True).start()


class Isolated(gymnasium.Wrapper):
    """The environment that `make` gives, with global generators of its own, which `reset` seeds.

    What it prints goes to stderr.

    Args:
        name: What messages call it.
        imports: Puts its own modules in place during each call.
        imports_random: Whether its code imports Python's `random`. If not, and if it draws nothing from that
            in its resets or first steps, its later steps are spared the exchange of that generator.
    """

    def __init__(
        self,
        name: str,
        make: Callable[[], gymnasium.Env],
        imports: AbstractContextManager[None] | None = None,
        imports_random: bool = False,
    ) -> None:
        _start_watching()
        self.name, self._imports, self._imports_random = name, imports or nullcontext(), imports_random
        self._generators, self._steps = OwnGenerators(), 0
        self._seed: int | None = None
        try:
            super().__init__(self._call("", make))
        finally:
            if not hasattr(self, "env"):
                self._generators.close()
        if _made.get(id(self.unwrapped)) is self.unwrapped:
            self._generators.close()
            raise SharedState(
                f"{name} gave the same environment twice, and each run needs its own. "
                "Make a new one in each call."
            )
        _made[id(self.unwrapped)] = self.unwrapped

    def doing(self, method: str) -> str:
        if not method:
            return "while it was made"
        return f"in {method}()" + ("" if self._seed is None else f" with seed {self._seed}")

    def _call(self, method: str, function: Callable[..., Any], *arguments: Any) -> Any:
        generators, thread = self._generators, threading.get_ident()
        generators.with_python = (
            method != "step"
            or self._imports_random
            or generators.python_was_used
            or self._steps < _WATCHED_STEPS
        )
        _calls[thread] = self, method
        stdout, sys.stdout = sys.stdout, sys.stderr
        try:
            with generators, self._imports:
                return function(*arguments)
        except ProbeError:
            raise
        except (Exception, SystemExit) as error:
            where = self.doing(method) + _users_line(traceback.extract_tb(error.__traceback__))
            if isinstance(error, SystemExit):  # which stops every run, as it asks, but not as a success
                raise SystemExit(f"{self.name} called sys.exit() {where}.") from error
            cause = traceback.format_exception_only(error)[0].strip()
            raise ProbeError(f"{self.name} failed {where}. {cause}") from error
        finally:
            sys.stdout = stdout
            _calls.pop(thread, None)

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, info

    def _step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, info  # type: ignore[return-value]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._seed = seed
            self._generators.seed(seed)
        return self._call("reset", self._reset, seed, options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self._steps += 1
        return self._call("step", self._step, action)

    def close(self) -> None:
        try:
            self._call("close", self.env.close)
        finally:
            self._generators.close()
