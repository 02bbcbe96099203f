"""The command line of `m2a finetune`."""

import argparse
from pathlib import Path

from m2a.cli import names, positive
from m2a.models.loading import DEFAULT_MODEL
from m2a.models.preprocessing import parse_size
from m2a.tasks import TASKS

DEFAULT_FOR_BOXES = "facebook/dinov2-small"


def parse_arguments() -> argparse.Namespace:
    description = "Train a model on your own labelled frames, and write a folder to serve."
    parser = argparse.ArgumentParser(prog="m2a finetune", description=description)
    add = parser.add_argument
    add("data", type=Path, help="class folders, a CSV, images/ and masks/, COCO, YOLO or VOC")
    add("more", type=Path, nargs="*", help="more data to train on, such as a review's export")
    add("--out", type=Path, required=True, help="folder to write")
    add("--overwrite", action="store_true", help="replace the model in an existing --out")
    add("--model", help=f"a name or a folder ({DEFAULT_MODEL}, or for boxes {DEFAULT_FOR_BOXES})")
    add("--weights", type=Path, help="your own state dict for the architecture in --model")
    add("--task", choices=list(TASKS), help="by default, what the data's layout implies")
    add("--image-size", type=parse_size, help="N or WIDTHxHEIGHT (the model's, or 448 for boxes)")
    add("--head-only", action="store_true", help="train only the head, on cached features")
    add("--labels", type=names, help="class names in index order: a,b,c or a file of lines")
    held_out = parser.add_mutually_exclusive_group().add_argument
    held_out("--val", type=Path, help="validation data, laid out like the training data")
    held_out("--group-by", metavar="COLUMN", help="a column, or `folder`, whose groups stay whole")
    add("--epochs", type=positive, default=100, help="at most (%(default)s)")
    add("--patience", type=positive, default=10, help="epochs without progress (%(default)s)")
    add("--batch-size", type=positive, help="32, or 4 for masks and boxes")
    add("--learning-rate", type=float, help="1e-4, or 1e-3 with --head-only, except for boxes")
    add("--seed", type=int, default=0)
    add("--device", default="auto")
    add("--precision", default="auto", choices=["auto", "bf16", "fp32"])
    return parser.parse_args()
