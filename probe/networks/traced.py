"""Any PyTorch module or Python function as a network with layers. It is left exactly as it was found."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution

from probe.errors import ProbeError
from probe.networks.agent import seeded
from probe.networks.conventions import FEATURES, Q_VALUES
from probe.networks.graph import Computation, GraphNetwork, Layers, Returned, find_layers
from probe.networks.initialising import gain_by_name, redraw
from probe.networks.inputs import TRIAL_ROWS
from probe.networks.network import OUTPUT, Network, in_fixed_batches
from probe.networks.recording import Capture, Recording, code_identity, computation, tensors_in
from probe.networks.threads import exact_convolutions

Function = Callable[[Tensor], Any]
FEATURES_KEY, Q_VALUES_KEY = "features", "q_values"
POOLED_KEY = "pooler_output"  # of a model from transformers


def module_of(function: object) -> nn.Module:
    """The module behind a module or one of its methods; for a plain function, an empty one."""
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, nn.Module) else nn.Module()


def bare(function: Function) -> Function:
    """Without the wrappers of torch.compile and of parallel training, which recompile or synchronise."""
    if isinstance(function, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return bare(function.module)
    return bare(function._orig_mod) if hasattr(function, "_orig_mod") else function


def move(network: Network, device: str) -> None:
    """Move its module, with that one's plain tensors too, and the devices that an exported graph names."""
    module = network.module()
    assert module is not None
    for part in module.to(device).modules():
        vars(part).update({name: one.to(device) for name, one in vars(part).items() if torch.is_tensor(one)})
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                node.args, node.kwargs = torch.fx.node.map_aggregate(
                    (node.args, node.kwargs),
                    lambda one: torch.device(device) if isinstance(one, torch.device) else one,
                )
            part.recompile()


def without_sampling(function: Function) -> Function:
    """A policy that takes `deterministic`, as Stable-Baselines3's do, is asked for its likeliest action."""
    code = getattr(getattr(function, "forward", function), "__code__", None)
    if code and "deterministic" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        return partial(function, deterministic=True)  # type: ignore[call-arg]
    return function


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode for a while. Each submodule gets its own mode back: some may be frozen on purpose."""
    modes = [(part, part.training) for part in module.modules() if hasattr(part, "training")]
    try:
        for part, _ in modes:
            part.training = False
        # Fusing would hide TorchScript's layers.
        with exact_convolutions(), torch.jit.optimized_execution(False):
            yield
    finally:
        for part, training in modes:
            part.training = training


def _arrays(returned: Any) -> list[tuple[str, Any]]:
    """What a program returns, with any keys. A distribution stands for its logits or its mean."""
    if isinstance(returned, Mapping):
        items = [(str(key), value) for key, value in returned.items()]
    elif isinstance(returned, list | tuple) and returned:
        items = list(zip(getattr(returned, "_fields", [""] * len(returned)), returned, strict=True))
    else:
        items = [("", returned)]
    return [
        (key, getattr(value, "logits", None) if isinstance(value, Categorical) else value.mean)
        if isinstance(value, Distribution)
        else (key, value)
        for key, value in items
    ]


def _results(arrays: list[tuple[str, Any]], chosen: int, rows: int) -> dict[str, Tensor]:
    """A dict may name its `features` and `q_values`. Otherwise the `chosen` array is the output."""
    keyed = dict(arrays)
    if FEATURES_KEY in keyed:
        named = {FEATURES_KEY: keyed[FEATURES_KEY], OUTPUT: keyed.get(Q_VALUES_KEY, keyed[FEATURES_KEY])}
    else:
        named = {OUTPUT: keyed.get(POOLED_KEY, arrays[chosen][1])}
    for name, value in named.items():
        if getattr(value, "shape", ())[:1] != (rows,):
            found = f"shape {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__
            raise ValueError(
                f"it returned {found} for {rows} observations, and not an array with a row for each"
            )
        named[name] = value if isinstance(value, Tensor) else torch.tensor(np.asarray(value))
    return named


def _changed(module: nn.Module, before: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Of the buffers that have changed since `before`, what they held."""
    now = dict(module.named_buffers())
    return {
        name: old
        for name, old in before.items()
        if name in now
        and old.shape == now[name].shape
        and not torch.equal(old.nan_to_num(), now[name].nan_to_num())
    }


class Traced(GraphNetwork):
    """`inputs` must be a batch that `function` takes. With `fixed`, it takes no other number of rows."""

    def __init__(self, function: Function, inputs: Tensor, fixed: bool = False) -> None:
        self.function = function
        self.input_shape = tuple(inputs.shape[1:])
        self._fixed = len(inputs) if fixed else None
        module = module_of(function)
        weights = {
            weight: name.rpartition(".")[0] or name
            for name, weight in module.named_parameters()
            if weight.ndim > 1
        }
        placed, buffers = self._placed(inputs), {name: one.clone() for name, one in module.named_buffers()}
        self._traced_on, self._rows = placed.device.type, len(inputs)
        recording, outputs = Recording(placed, weights), dict[str, str]()

        def note(name: str, _module: nn.Module, _inputs: object, output: object) -> None:
            if (tensors := tensors_in(output)) and tensors[0] in recording.value_of:
                outputs[name] = recording.value_of[tensors[0]]

        with ExitStack() as hooks, evaluating(module), torch.no_grad():
            for name, part in module.named_modules():
                if name and not isinstance(part, torch.jit.ScriptModule):
                    hooks.enter_context(part.register_forward_hook(partial(note, name)))
            with recording:
                arrays = _arrays(without_sampling(function)(placed))
        self._empty_memory = _changed(module, buffers)
        self.is_recurrent = bool(self._empty_memory)
        self._forget()
        returned = [
            Returned(recording.value_of.get(array), array.numel() // len(inputs), key)
            if isinstance(array, Tensor)
            else Returned(None, 0, key)
            for key, array in arrays
        ]
        self.layers = find_layers(recording.operations, returned, outputs)
        if not weights:
            self.layers = Layers(first_input=self.layers.first_input)
        results = _results(arrays, self.layers.returned, len(inputs))
        if FEATURES_KEY in results:
            self.named_output = Q_VALUES if Q_VALUES_KEY in dict(arrays) else FEATURES
        self.returns_several = len(tensors_in([array for _, array in arrays])) > 1
        if OUTPUT in self.layers.values and not self.named_output:
            del results[OUTPUT]
        rows, shapes = len(inputs), dict(recording.shapes)
        # Attention and recurrent layers work with the sequence first.
        self._batch_second = {
            key for key, shape in shapes.items() if len(shape) > 2 and shape[1] == rows != shape[0]
        }
        shapes |= {key: (rows, shapes[key][0], *shapes[key][2:]) for key in self._batch_second}
        self.shapes = {
            name: _row_shape([shapes[value] for value in values], rows)
            for name, values in self.layers.values.items()
        } | {name: tuple(tensor.shape[1:]) for name, tensor in results.items()}
        self._returned = set(results)
        self.default_layer, self.profile = self.layers.default, self.layers.profile
        if self.named_output or function is not module or POOLED_KEY in dict(arrays):
            self.choose_default(FEATURES_KEY if self.named_output else OUTPUT)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of a TorchScript module has weights that are computed from the original's, until this."""
        vars(self).update(state)
        for weight in module_of(self.function).parameters():
            if not weight.is_leaf:
                weight.detach_().requires_grad_()

    def module(self) -> nn.Module | None:
        module = module_of(self.function)
        return module if list(module.parameters()) else None

    def _weight(self) -> Tensor | None:
        return next((w for w in module_of(self.function).parameters() if w.is_floating_point()), None)

    def _placed(self, inputs: Tensor) -> Tensor:
        """Inputs go to the module, never the module to the inputs."""
        weight = self._weight()
        return inputs.clone() if weight is None else inputs.to(weight, copy=True)

    def _forget(self) -> None:
        """A program that keeps its memory in buffers gets back those that it came with."""
        if self._empty_memory:
            buffers = dict(module_of(self.function).named_buffers())
            for name, empty in self._empty_memory.items():
                buffers[name].data = empty.clone()

    def _call(self, inputs: Tensor) -> dict[str, Tensor]:
        with evaluating(module_of(self.function)):
            return _results(
                _arrays(without_sampling(self.function)(inputs)), self.layers.returned, len(inputs)
            )

    def _run_batch(self, inputs: Tensor, layers: Mapping[str, tuple[str, ...]]) -> dict[str, Tensor]:
        inputs = self._placed(inputs)
        learns = torch.is_grad_enabled() and any(weight.requires_grad for weight in self.weights())
        capture = Capture({value for values in layers.values() for value in values}, inputs, learns)
        with capture if layers else nullcontext():
            results = self._call(inputs)
        self._forget()
        if len(capture.values) < len(capture.wanted):
            raise ProbeError(
                "The network's operations change from batch to batch. Only --layer output is fixed."
            )
        found = {
            key: x.transpose(0, 1) if key in self._batch_second else x for key, x in capture.values.items()
        }
        return results | {
            name: torch.cat([found[value].reshape(len(inputs), -1) for value in values], dim=1)
            for name, values in layers.items()
        }

    def values(self, inputs: Tensor, layers: Mapping[str, tuple[str, ...]]) -> dict[str, Tensor]:
        run = partial(self._run_batch, layers=layers)
        # PyTorch picks other operations for a single row than those that were recorded.
        size = self._fixed or (2 if layers and len(inputs) == 1 else None)
        return in_fixed_batches(run, inputs, size) if size else run(inputs)

    def _follow_module(self, inputs: Tensor) -> None:
        """Trace again if the module has moved. Another kind of device may use other operations."""
        weight = self._weight()
        if weight is None or weight.device.type == self._traced_on:
            return
        batch = torch.cat([inputs.detach().narrow(0, 0, 1)] * self._rows)
        fresh = Traced(self.function, batch, self._fixed is not None)
        if lost := [name for name, shape in self.shapes.items() if fresh.shapes.get(name) != shape]:
            raise ProbeError(f"The layer {lost[0]} was not found again on {weight.device}.")
        self.layers, self._batch_second = fresh.layers, fresh._batch_second
        self._traced_on, self._empty_memory = fresh._traced_on, fresh._empty_memory

    def run(self, inputs: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        self._follow_module(inputs)
        return self.values(inputs, {name: self.layers.values[name] for name in set(layers) - self._returned})

    def first_input(self, inputs: Tensor) -> Tensor | None:
        self._follow_module(inputs)
        return super().first_input(inputs)

    def computation(self, inputs: Tensor) -> Computation:
        """`inputs` may have any number of rows."""
        batch = inputs[torch.arange(self._fixed or TRIAL_ROWS) % len(inputs)]
        with evaluating(module_of(self.function)):
            found = computation(without_sampling(self.function), self._placed(batch))
        self._forget()
        if found.readable:
            return found
        return found._replace(digest=found.digest + code_identity(self.function))

    def remembering(self) -> "Traced":
        if not self.is_recurrent:
            return self
        twin = self.copy()
        twin._empty_memory = {}
        return twin

    def untrained(self, seed: int) -> "Traced":
        if self.module() is None:
            raise ProbeError(
                "An untrained twin needs a torch.nn.Module with weights, and this has none to draw."
            )
        twin = self.copy()
        device = twin.weights()[0].device
        with seeded(seed), torch.no_grad():
            for name, part in module_of(twin.function).cpu().named_modules():
                _reset(part)
                own = dict(part.named_parameters(recurse=False))
                if "weight" in own and own["weight"].ndim in (2, 4) and not isinstance(part, nn.Embedding):
                    redraw(self.init, own["weight"], own.get("bias"), gain_by_name(name))
        module_of(twin.function).to(device)
        return twin


def _row_shape(shapes: list[tuple[int, ...]], rows: int) -> tuple[int, ...]:
    if len(shapes) == 1 and shapes[0][:1] == (rows,):
        return shapes[0][1:]
    return (sum(map(math.prod, shapes)) // rows,)


def _reset(module: Any) -> None:
    """The module's own initialisation. A saved program has lost it, and gets that of PyTorch's layers."""
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()
        return
    for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
        if tensor.ndim > 1 and isinstance(tensor, nn.Parameter) | tensor.requires_grad:
            nn.init.kaiming_uniform_(tensor, a=math.sqrt(5))
        elif "bias" in name or name == "running_mean":
            tensor.zero_()
        elif name in ("weight", "running_var"):
            tensor.fill_(1)
