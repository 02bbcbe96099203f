"""`python -m m2a finetune` and `python -m m2a export`."""

import argparse

from m2a import export
from m2a.cli import errors_as_one_line
from m2a.finetune import command as finetune

COMMANDS = {
    "finetune": (finetune, "train a model on your own labelled frames"),
    "export": (export, "write a model, with a stream's snapshot folded in, as ONNX"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m m2a")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (module, summary) in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    with errors_as_one_line():
        options = parser.parse_args()
        COMMANDS[options.command][0].run(options)


if __name__ == "__main__":
    main()
