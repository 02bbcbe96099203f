"""Transformers' classifiers, semantic segmenters and detectors, by its auto classes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from shutil import copyfile
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_convert

from m2a.errors import ModelError
from m2a.models.adapters import WEIGHTS, Adapter, Detector
from m2a.models.checkpoint import Checkpoint
from m2a.models.preprocessing import IMAGENET, Preprocessing
from m2a.models.probing import SIDE, preprocessing_of, swaps_red_and_blue
from m2a.models.state_dicts import network_with
from m2a.tasks.candidates import Candidates

AUTO_CLASSES = {
    "classification": "ImageClassification",
    "segmentation": "SemanticSegmentation",
    "detection": "ObjectDetection",
}
# A config may name an attention kernel to download, which would be remote code too.
LOCAL_CODE: dict[str, Any] = {"trust_remote_code": False, "attn_implementation": "eager"}
NEW_CLASS_ODDS = 4  # as a logarithm


class Logits(Adapter):
    bgr = False

    def forward(self, images: Tensor) -> Any:
        return self.inner(pixel_values=images.flip(1) if self.bgr else images).logits


class TransformersDetector(Detector):
    library = "transformers"

    @property
    def backbone(self) -> nn.Module:
        found: nn.Module = getattr(self.inner.base_model, "backbone", self.inner.base_model)
        return found

    @property
    def feature_extractors(self) -> list[nn.Module]:
        base = self.inner.base_model
        has_both = hasattr(base, "backbone") and hasattr(base, "encoder")
        return [base.backbone, base.encoder] if has_both else [self.backbone]

    def forward(self, images: Tensor) -> Tensor:
        output, classes = self.inner(pixel_values=images), self.inner.config.num_labels
        logits, corners = output.logits, box_convert(output.pred_boxes, "cxcywh", "xyxy")
        if logits.shape[2] > classes:
            return Candidates.with_competing_classes(logits, corners).logits
        # Each class has a score of its own, so one query may give several boxes.
        log_odds, pairs = logits.flatten(1).topk(logits.shape[1])
        corners = corners.gather(1, (pairs // classes)[..., None].expand(-1, -1, 4))
        return Candidates.with_one_class_each(log_odds, pairs % classes, corners, classes).logits

    def loss(self, images: Tensor, corners: list[Tensor], classes: list[Tensor]) -> Tensor:
        labels = [
            {"boxes": box_convert(boxes, "xyxy", "cxcywh"), "class_labels": indices}
            for boxes, indices in zip(corners, classes, strict=True)
        ]
        loss: Tensor = self.inner(pixel_values=images, labels=labels).loss
        return loss

    def with_classes(self, labels: list[str], known: dict[int, int]) -> Detector:
        """A new class starts unlikely, and equally so everywhere."""
        config, before = deepcopy(self.inner.config), self.inner.config.num_labels
        config.id2label = dict(enumerate(labels))
        config.label2id = {label: index for index, label in enumerate(labels)}
        # A loss on every decoder layer, which DETR's authors train with.
        config.auxiliary_loss = hasattr(config, "decoder_layers")
        with quiet():
            network = type(self.inner)(config)
            config = deepcopy(config)
            config.num_labels = before + 1
            grown = type(self.inner)(config).state_dict()
        tensors, adapter = network.state_dict(), TransformersDetector(network)
        for name, trained in self.inner.state_dict().items():
            if trained.shape != grown[name].shape:
                new = trained[before] if len(trained) > before else torch.zeros_like(trained[0])
                new = new - NEW_CLASS_ODDS * name.endswith("bias")  # against "no object", if any
                rows = [
                    trained[known[index]] if index in known else new for index in range(len(labels))
                ]
                trained = torch.cat([torch.stack(rows), trained[before:]])
                adapter.untrained |= {name} if len(known) < len(labels) else set()
            tensors[name].copy_(trained)
        return adapter

    def describe(self) -> dict[str, Any]:
        return {k: v for k, v in self.inner.config.to_dict().items() if not k.startswith("_")}

    def write_weights(self, folder: Path) -> None:
        """Under the names that the library stores, which outlast those that it uses."""
        with quiet(), tempfile.TemporaryDirectory(dir=folder) as scratch:
            self.inner.save_pretrained(scratch)
            copyfile(Path(scratch) / WEIGHTS, folder / WEIGHTS)


def read(
    name: str, source: str, stored: dict[str, Any], weights: Path | None, task: str | None
) -> Checkpoint:
    """`source` is a folder or a Hugging Face id, and `stored` its config."""
    kind = stored["model_type"]
    with quiet(name) as transformers:
        if "auto_map" in stored and kind not in transformers.CONFIG_MAPPING:
            raise ModelError(f"{name} needs code of its own, and remote code is never run")
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        task = task or _task_of(name, config.architectures or [])
        auto = getattr(transformers, f"AutoModelFor{AUTO_CLASSES[task]}")
        if weights is None:
            return of_network(name, pretrained(name, auto, source, config), source)

        def build(classes: int) -> Any:
            own = deepcopy(config)
            own.num_labels = classes
            return auto.from_config(own, dtype=torch.float32, **LOCAL_CODE)

        return of_network(name, network_with(weights, build)[0], source)


def read_detector(name: str, folder: Path, arguments: dict[str, Any]) -> Detector:
    """One that `finetune` wrote."""
    with quiet(name) as transformers:
        config = transformers.CONFIG_MAPPING[arguments["model_type"]].from_dict(arguments)
        auto = transformers.AutoModelForObjectDetection
        return TransformersDetector(pretrained(name, auto, str(folder), config))


def of_network(name: str, inner: Any, source: str) -> Checkpoint:
    config, task = inner.config, _task_of(name, [kind.__name__ for kind in type(inner).__mro__])
    if config.problem_type == "multi_label_classification":
        task = "multi-label"
    labels = [str(config.id2label.get(index, index)) for index in range(config.num_labels)]
    network = TransformersDetector(inner) if task == "detection" else Logits(inner)
    checkpoint = Checkpoint(name, config.model_type, {}, task, labels, IMAGENET, network)
    if found := stored_preprocessing(source, network):
        if config.model_type == "yolos":
            found = replace(found, side_multiple=config.patch_size)
        if task != "detection" and found.keep_aspect:  # its logits must keep one shape
            found = replace(found, size=(found.size[0], found.size[0]), keep_aspect=False)
        checkpoint.preprocessing = found if task == "classification" else replace(found, crop=0.0)
    else:
        checkpoint.guessed = "it has no image processor"
    if checkpoint.preprocessing.size[0] == SIDE or not found:
        side = getattr(config, "image_size", 224)
        size = (side, side) if isinstance(side, int) else tuple(side)
        checkpoint.preprocessing = replace(checkpoint.preprocessing, size=size, keep_aspect=False)
        checkpoint.guessed = checkpoint.guessed or "its image processor doesn't resize"
    return checkpoint


def pretrained(name: str, auto: Any, source: str, config: Any) -> Any:
    network, report = auto.from_pretrained(
        source, config=config, dtype=torch.float32, output_loading_info=True, **LOCAL_CODE
    )
    if missing := sorted(key for key in report["missing_keys"] if "num_batches_tracked" not in key):
        raise ModelError(
            f"{name} lacks {len(missing)} of a {type(network).__name__}'s tensors, such as "
            f"{missing[0]!r}, which would be left random"
        )
    return network


def _task_of(name: str, classes: list[str]) -> str:
    for task, ending in AUTO_CLASSES.items():
        if any(f"For{ending}" in each for each in classes):
            return task
    raise ModelError(
        f"{name} is a {classes[0] if classes else 'model of no stated class'}, and m2a serves "
        f"Transformers' models for {', '.join(AUTO_CLASSES.values())}; if it is one, pass --task"
    )


def stored_preprocessing(source: str, network: nn.Module) -> Preprocessing | None:
    with quiet() as transformers:
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(
                source, trust_remote_code=False
            )
        except OSError:
            return None
    processor.do_pad = False

    def process(image: Image.Image) -> Tensor:
        pixels: Tensor = processor(image, return_tensors="pt")["pixel_values"][0]
        return pixels

    resample = Image.Resampling(getattr(processor, "resample", None) or Image.Resampling.NEAREST)
    found = preprocessing_of(process, resample.name.lower())
    if isinstance(network, Logits) and swaps_red_and_blue(process):
        network.bgr, found = True, replace(found, mean=found.mean[::-1], std=found.std[::-1])
    return found


@contextmanager
def quiet(name: str = "this model") -> Iterator[Any]:
    """The library, without its reports and progress bars, which would break the server's log."""
    try:
        import transformers
    except ImportError:
        raise ModelError(
            f"{name} needs the `transformers` extra: pip install 'm2a[transformers]'"
        ) from None
    logging: Any = transformers.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
