from dataclasses import replace

import torch

from m2a import Stream, pipeline
from m2a.equaliser.calibration import Calibration, SourceFeatures
from m2a.frames import Frames
from m2a.models.checkpoint import Checkpoint
from m2a.models.fingerprints import backbone_fingerprint
from m2a.models.networks import architecture_of
from m2a.models.parameters import Weights
from m2a.models.passes import run_sync
from m2a.models.preprocessing import Preprocessing
from m2a.state.snapshot import write_snapshot
from tests.support.libraries import LABELS, save_transformers
from tests.support.scenes import scene

VIT = {"img_size": [32, 32], "patch_size": 8, "embed_dim": 32, "depth": 4, "num_heads": 2}
RESNET = {"layers": [1, 1, 1, 1], "channels": [8, 12, 16, 24], "zero_init_last": False}


def tiny_checkpoint(kind):
    torch.manual_seed(1 if kind == "retrained" else 0)
    architecture, arguments = (
        ("resnet18", RESNET) if kind == "resnet" else ("vit_tiny_patch16_224", VIT)
    )
    task = "segmentation" if kind == "segmenter" else "classification"
    network = architecture_of(task).build(architecture, arguments, len(LABELS))
    for parameter in network.parameters():  # so that answers differ from frame to frame
        parameter.data += 0.1 * torch.randn_like(parameter)
    size = (64, 64) if kind == "resnet" else (32, 32)
    preprocessing = Preprocessing(size, (0.5, 0.4, 0.3), (0.2, 0.25, 0.3))
    clean = Calibration.measure((preprocessing.frame(scene(n)) for n in range(64)), size)
    return Checkpoint(
        kind,
        task,
        LABELS,
        preprocessing,
        network.eval(),
        architecture,
        arguments,
        calibration=clean,
    )


def with_source_features(checkpoint):
    """Of a ViT whose weights are final."""
    network, preprocessing = checkpoint.network, checkpoint.preprocessing
    images = preprocessing.normalise(
        torch.stack([preprocessing.frame(scene(n)) for n in range(64)])
    )
    with torch.no_grad():
        std, mean = torch.std_mean(network.forward_features(images)[:, 0], 0)
    fingerprint = backbone_fingerprint(network)
    features = SourceFeatures(fingerprint=fingerprint, mean=mean.tolist(), std=std.tolist())
    calibration = checkpoint.calibration.model_copy(update={"features": features})
    return replace(checkpoint, calibration=calibration)


def scaled_norms(model, scale):
    return Weights({name: scale * group for name, group in model.source.parameters.items()})


def logits_of(model, images, weights):
    return model.backend.forward(images, weights)[0].logits


def answered(model, state, images):
    """The state after the first of the two steps."""
    pixels = torch.stack([model.preprocessing.frame(image) for image in images])
    return run_sync(model, pipeline.answer(model, state, Frames.of(pixels)))[1]


def frozen_logits(model, images):
    """From the host and back to it, whatever the model's device."""
    return logits_of(model, images.to(model.device), model.source).cpu()


def wrecked_snapshot(model, **settings):
    """Of a stream whose weights are noise, so it answers one class against the frozen model."""
    state = Stream(model, layers="all", **settings).state
    noise = torch.randn(len(state.tensors["weights"]), generator=torch.Generator().manual_seed(0))
    return write_snapshot(model, replace(state, tensors=state.tensors | {"weights": 3 * noise}))


def save_tiny_model(kind, folder):
    if kind == "detector":
        return save_transformers("detr", folder)
    checkpoint = tiny_checkpoint(kind)
    (with_source_features(checkpoint) if kind == "vit" else checkpoint).save(folder)
    return folder
