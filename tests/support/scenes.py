import numpy as np
from PIL import Image, ImageEnhance

from m2a.media import encode_png


def scene(seed, size=(32, 32)):
    """Smooth patches of colour: a stand-in for a frame where the content doesn't matter."""
    colours = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def scenes(count, start=0, size=(32, 32)):
    return [encode_png(scene(start + number, size)) for number in range(count)]


def murky_scenes(count, start=0):
    return [ImageEnhance.Contrast(scene(start + number)).enhance(0.05) for number in range(count)]


def write_class_folders(folder, names, each=6):
    for place, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for number in range(each):
            tint = Image.new("RGB", (32, 32), ["red", "green", "blue", "yellow"][place])
            Image.blend(scene(100 * place + number), tint, 0.7).save(
                folder / name / f"{number}.png"
            )
    return folder


def write_masked_frames(folder, count=8, size=(48, 40)):
    """Class 1 is wherever a frame is red."""
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    for number in range(count):
        frame = scene(number, size)
        mask = (np.asarray(frame)[..., 0] > 128).astype(np.uint8)
        mask[0] = 255
        frame.save(folder / "images" / f"{number}.png")
        Image.fromarray(mask).save(folder / "masks" / f"{number}.png")
    return folder
