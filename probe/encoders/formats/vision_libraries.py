"""The models of timm and transformers, fetched by name and given one interface."""

import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from probe.errors import ProbeError
from probe.networks.agent import seeded
from probe.networks.network import last_line

_INSTALL = 'Pretrained vision models need an extra. In the probe folder, run: pip install ".[vision]"'
USUAL_SIDE = 224
_CLASS_TOKEN = re.compile("cls_token|class_embedding|class_token")
Preprocess = Callable[[Image.Image, int | None], Tensor]  # to a square of that side, or the model's own size


class Pooled(nn.Module):
    """One vector per image from a model of transformers: its trained pooler's, class token, or mean."""

    def __init__(self, model: Any, has_pooler: bool) -> None:
        super().__init__()
        self.model, self.has_pooler = getattr(model, "vision_model", model), has_pooler
        self.has_class_token = any(_CLASS_TOKEN.search(name) for name, _ in self.model.named_parameters())
        self.options: dict[str, Any] = {}

    def _result(self, pixels: Tensor, **options: Any) -> Any:
        if hasattr(self.model.config, "mask_ratio"):  # it shuffles the patches, even when it hides none
            count = pixels[0, 0].numel() // self.model.config.patch_size**2
            options["noise"] = torch.arange(count).to(pixels.device).expand(len(pixels), -1)
        return self.model(pixel_values=pixels, **options, **self.options)

    def forward(self, pixels: Tensor) -> Tensor:
        result = self._result(pixels)
        if self.has_pooler and result.get("pooler_output") is not None:
            return result.pooler_output.flatten(1)
        last = result.last_hidden_state
        if last.ndim == 4:
            return last.mean(dim=(2, 3))
        return last[:, 0] if self.has_class_token else last.mean(dim=1)

    def set_input_size(self, img_size: int) -> None:
        """As timm's models have it."""
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            self.options = {"interpolate_pos_encoding": True}

    def maps(self, pixels: Tensor) -> list[Tensor]:
        result = self._result(pixels, output_hidden_states=True)
        states = [*(result.get("hidden_states") or ())[:-1], result.last_hidden_state]
        return [one if one.ndim == 4 else _laid_out(one, *pixels.shape[2:]) for one in states]


def _laid_out(tokens: Tensor, height: int, width: int) -> Tensor:
    """The patches among `tokens` (N, count, C) as (N, C, rows, columns). Any others come before them."""
    rows = math.isqrt(tokens.shape[1] * height // width)
    return tokens[:, -rows * (rows * width // height) :].transpose(1, 2).unflatten(2, (rows, -1))


def feature_maps(module: Any, pixels: Tensor, count: int | None = None) -> list[Tensor]:
    """The feature map (N, C, rows, columns) after each block, or after at least the first `count`."""
    if isinstance(module, Pooled):
        return module.maps(pixels)
    if not hasattr(module, "forward_intermediates"):
        return []
    options = {"indices": list(range(count)), "stop_early": True} if count else {}
    return list(module.forward_intermediates(pixels, norm=True, intermediates_only=True, **options))


class Model(NamedTuple):
    """`preprocess` keeps the whole image, `settings` describes it, and `untrained` builds a new module."""

    module: nn.Module
    preprocess: Preprocess
    settings: object
    untrained: Callable[[], nn.Module]


def _from_timm(name: str) -> Model:
    import timm

    module = timm.create_model(name, pretrained=True, num_classes=0)
    settings = timm.data.resolve_model_data_config(module) | {"crop_pct": 1.0, "crop_mode": "squash"}

    @cache
    def transform(side: int | None) -> Any:
        return timm.data.create_transform(**settings | ({"input_size": (3, side, side)} if side else {}))

    untrained = partial(timm.create_model, name, num_classes=0)
    return Model(module, lambda image, side: transform(side)(image), repr(settings), untrained)


def _whole_images(processor: Any) -> Preprocess:
    """The processor's own work, but with each image stretched to the model's size in place of a crop."""

    def processed(image: Image.Image, **options: Any) -> Tensor:
        return processor(images=image, return_tensors="pt", **options)["pixel_values"][0]

    height, width = processed(Image.new("RGB", (USUAL_SIDE, USUAL_SIDE))).shape[-2:]
    size = dict(getattr(processor, "size", None) or {})
    stretches = size.get("height") and not getattr(processor, "do_center_crop", False)
    if not stretches:
        processor.do_resize = processor.do_center_crop = False
    resample = int(getattr(processor, "resample", None) or Image.Resampling.BICUBIC)

    def preprocess(image: Image.Image, side: int | None) -> Tensor:
        if stretches and not side:
            return processed(image)
        return processed(image.resize((side or width, side or height), resample), do_resize=False)

    return preprocess


@contextmanager
def _only_download_bars(settings: Any) -> Iterator[None]:
    """transformers also draws a bar for reading a model's files, which each worker would print again."""
    with ExitStack() as restore:
        if settings.is_progress_bar_enabled():
            settings.disable_progress_bar()
            restore.callback(settings.enable_progress_bar)
            import_module("huggingface_hub.utils").enable_progress_bars()
        yield


def _from_transformers(name: str) -> Model:
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    with _only_download_bars(transformers.logging):
        model, loading = transformers.AutoModel.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
    untrained = sorted(
        key for key in loading["missing_keys"] if "pooler" not in key and "mask_token" not in key
    )
    if untrained:
        raise ProbeError(f"Its files hold no weights for {untrained[0]}, which would be random. Use --model.")
    has_pooler = not any("pooler" in key for key in loading["missing_keys"])
    if hasattr(model.config, "mask_ratio"):  # a masked autoencoder hides patches in evaluation mode too
        model.config.mask_ratio = 0.0
    pooled, preprocess, config = Pooled(model, has_pooler), _whole_images(processor), model.config
    return Model(
        pooled,
        preprocess,
        [processor.to_json_string(), pooled.has_class_token],
        lambda: Pooled(transformers.AutoModel.from_config(config), has_pooler),
    )


_LIBRARIES = {"timm": _from_timm, "hf": _from_transformers}


def is_model_name(text: str) -> bool:
    """Whether it is `timm:NAME` or `hf:NAME`, and so no path."""
    library, _, name = text.partition(":")
    return library in _LIBRARIES and bool(name)


def import_torchvision() -> None:
    """Both libraries need its transforms. PyPI's build is for CUDA, and cannot be imported beside the CPU
    build of PyTorch, for lack of two detection operators. No encoder runs them, so declaring them is enough.
    """
    try:
        import_module("torchvision")
    except RuntimeError as error:
        if "torchvision::nms" not in str(error):
            raise
        for name in [name for name in sys.modules if name.startswith("torchvision")]:
            del sys.modules[name]
        for operator in ("nms", "qnms"):
            torch.library.define(
                f"torchvision::{operator}", "(Tensor boxes, Tensor scores, float iou) -> Tensor"
            )


def download(text: str) -> Model:
    library, _, name = text.partition(":")
    try:
        import_torchvision()
        with seeded(0):  # so that weights which are drawn, and never used, leave the fingerprint alone
            return _LIBRARIES[library](name)
    except ProbeError:
        raise
    except Exception as error:  # the libraries raise many kinds, some of them wrapped in others
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if "torchvision::" in str(cause):
            raise ProbeError(
                f"The installed torchvision was not built for this PyTorch ({torch.__version__}). "
                "Install the two together, from the same index."
            ) from error
        if isinstance(cause, ImportError):
            raise ProbeError(f"{_INSTALL} ({last_line(cause)})") from error
        reason = " ".join(str(error).split())[:300]
        raise ProbeError(f"Cannot load {text}. Check its name, and the connection. {reason}") from error
