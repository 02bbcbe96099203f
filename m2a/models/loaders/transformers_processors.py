"""What a Transformers image processor does, in our terms."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from PIL import Image
from torch import Tensor

from m2a.models.adapters import Channels
from m2a.models.loaders.probing import SIDE, is_reproduced, preprocessing_of, swaps_red_and_blue
from m2a.models.preprocessing import Preprocessing


class Processor:
    def __init__(self, inner: Any, grey: bool = False) -> None:
        self.inner, self.grey = inner, grey
        swaps = not grey and swaps_red_and_blue(self._unpadded)
        self.channels: Channels = "grey" if grey else "bgr" if swaps else "rgb"

    @cached_property
    def preprocessing(self) -> Preprocessing:
        resample = getattr(self.inner, "resample", None) or Image.Resampling.NEAREST
        found = preprocessing_of(self._unpadded, Image.Resampling(resample).name.lower())
        found = replace(found, crop_rounds_down=not hasattr(self.inner, "data_config"))  # timm's
        if self.channels == "bgr":
            found = replace(found, mean=found.mean[::-1], std=found.std[::-1])
        limits = getattr(self.inner, "size", None) or {}
        if found.keep_aspect and limits.get("max_height"):
            found = replace(found, size=(limits["max_height"], limits["max_width"]), upright=True)
        if self._pads and found.size[0] != SIDE:
            _, height, width = self._process(Image.new("RGB", (64, 64))).shape
            wanted = self.inner.pad_size["height"], self.inner.pad_size["width"]
            # Some kinds of processor take the option and do nothing with it.
            if (height, width) == wanted and (found.keep_aspect or wanted != found.size):
                found = replace(found, pad=wanted)
        return found

    def for_classifier(
        self, native: tuple[int, int], *, any_shape: bool
    ) -> tuple[Preprocessing, str | None]:
        """With the reason, if it is only a guess. `any_shape` is whether the network takes any."""
        found, guessed = self.for_whole_frames(native, any_shape=any_shape)
        if guessed or found.keep_aspect != self.preprocessing.keep_aspect:
            return found, guessed
        found = replace(found, crop=self.preprocessing.crop)
        if not getattr(self.inner, "do_resize", True):  # it crops the camera's own pixels
            found = replace(found, crop=1.0)
        return found, None if self._is_reproduced_by(
            found
        ) else "m2a can't copy its image processor"

    def for_whole_frames(
        self, native: tuple[int, int], *, any_shape: bool
    ) -> tuple[Preprocessing, str | None]:
        found = replace(self.preprocessing, crop=0.0)
        if found.size[0] == SIDE:
            return replace(
                found, size=native, keep_aspect=False
            ), "its image processor doesn't resize"
        if found.keep_aspect and not (any_shape or found.pad):
            side = min(found.size) if found.upright else found.size[0]
            found = replace(found, size=(side, side), keep_aspect=False, upright=False)
        return found, None

    def _is_reproduced_by(self, ours: Preprocessing) -> bool:
        process = self._unpadded if ours.pad else self._process
        if self.channels == "bgr":
            return is_reproduced(lambda image: process(image).flip(0), ours)
        return is_reproduced(process, ours)

    @property
    def _pads(self) -> bool:
        return bool(getattr(self.inner, "do_pad", None) and getattr(self.inner, "pad_size", None))

    def _unpadded(self, image: Image.Image) -> Tensor:
        pads, self.inner.do_pad = getattr(self.inner, "do_pad", None), False
        try:
            return self._process(image)
        finally:
            self.inner.do_pad = pads

    def _process(self, image: Image.Image) -> Tensor:
        given = image.convert("L") if self.grey else image
        pixels: Tensor = self.inner(given, return_tensors="pt")["pixel_values"][0]
        return pixels.float().expand(3, -1, -1)
