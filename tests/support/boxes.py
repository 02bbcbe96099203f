"""Frames of coloured rectangles, and their labels in the usual formats."""

import json
from random import Random

from PIL import ImageDraw

from tests.support.scenes import scene

CLASSES = ("cod", "sea bass", "tench")
COLOURS = ("red", "lime", "blue")
SIZE = (64, 48)
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def objects(number):
    """Up to three, as (class, corners in shares) that fall on whole pixels. Frame 0 has none."""
    random, found = Random(number), []
    for _ in range(number % 4):
        left, top, width, height = (random.randint(*span) for span in [(0, 9)] * 2 + [(3, 7)] * 2)
        corners = tuple(side / 16 for side in (left, top, left + width, top + height))
        found.append((random.randrange(len(CLASSES)), corners))
    return found


def box_scene(number, size=SIZE):
    frame = scene(number, size)
    for index, corners in objects(number):
        pixels = [share * side for share, side in zip(corners, size * 2, strict=True)]
        ImageDraw.Draw(frame).rectangle(pixels, COLOURS[index])
    return frame


def write_frames(folder, numbers, size=SIZE):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        box_scene(number, size).save(folder / f"{number}.png")


def write_yolo(images, labels, numbers=range(8)):
    write_frames(images, numbers)
    labels.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        lines = (
            f"{index} {(left + right) / 2} {(top + low) / 2} {right - left} {low - top}\n"
            for index, (left, top, right, low) in objects(number)
        )
        (labels / f"{number}.txt").write_text("".join(lines))


def coco(frames, size=SIZE, classes=CLASSES, name="{}.png"):
    """`frames` has the objects of each numbered frame."""
    width, height = size
    boxes = [(number, *each) for number, found in frames.items() for each in found]
    return {
        "images": [
            {"id": n, "file_name": name.format(n), "width": width, "height": height} for n in frames
        ],
        "categories": [{"id": 10 + index, "name": label} for index, label in enumerate(classes)],
        "annotations": [
            {
                "id": place,
                "image_id": number,
                "category_id": 10 + index,
                "bbox": [left * width, top * height, (right - left) * width, (low - top) * height],
                "area": (right - left) * width * (low - top) * height,
                "iscrowd": 0,
            }
            for place, (number, index, (left, top, right, low)) in enumerate(boxes, 1)
        ],
    }


def write_coco(file, images, numbers=range(8), name="{}.png"):
    write_frames(images, numbers)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(coco({number: objects(number) for number in numbers}, name=name)))
    return file


def voc_object(name, corners, more=""):
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(CORNERS, corners, strict=True))
    return f"<object><name>{name}</name>{more}<bndbox>{box}</bndbox></object>"


def voc(content, size=SIZE):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{stated}{content}</annotation>"


def write_voc(images, labels, numbers=range(8), added=(1, 1, 0, 0), header=""):
    """`added` turns edges into the writer's numbers. By default they are Pascal's."""
    write_frames(images, numbers)
    labels.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        found = (
            voc_object(
                CLASSES[index],
                [round(s * side) + n for s, side, n in zip(corners, SIZE * 2, added, strict=True)],
            )
            for index, corners in objects(number)
        )
        (labels / f"{number}.xml").write_text(voc(header + "".join(found)))
