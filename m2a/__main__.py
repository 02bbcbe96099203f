"""The `m2a` command. It imports a subcommand only to run it.

Flags are declared beside the code that they steer, which takes seconds to import. So `--help` and a
wrong flag are answered from each command's page in `help/`, which `make generated` writes.
"""

import argparse
import re
import sys
from difflib import get_close_matches
from importlib import import_module
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

from m2a.cli import errors_as_one_line

HELP = Path(__file__).with_name("help")
FLAG = re.compile(r"--[A-Za-z][\w-]*")

# Each module has a `main()`, which reads its own flags from `sys.argv`.
COMMANDS = {
    "serve": ("service.__main__", "serve a model that adapts to its cameras"),
    "feed": ("service.feed.__main__", "send a video, a folder or cameras to the server"),
    "count": ("evaluation.count.__main__", "count what crosses lines and zones in a recording"),
    "finetune": ("m2a.train.command", "train a model on your own labelled frames"),
    "calibrate": ("m2a.train.calibrate", "record what a model's clean frames are like"),
    "export": ("m2a.train.export", "write a model, with a stream's snapshot folded in, as ONNX"),
    "replay": ("evaluation.replay.__main__", "score a running server on a benchmark"),
    "gauntlet": ("evaluation.gauntlet.__main__", "score a running server on hard streams"),
    "speed": ("evaluation.speed.__main__", "measure what inference, adapting and serving cost"),
    "inspect": ("evaluation.inspect.__main__", "draw the paper's diagnostic figures"),
    "report": ("evaluation.report.__main__", "merge several replays into one report"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="m2a",
        description="Test-time adaptation for cameras: a vision model that learns as it serves.",
        epilog="`m2a COMMAND --help` lists a command's flags.",
    )
    # The short form also widens argparse's column, so that each command fits on one line.
    parser.add_argument("-V", "--version", action="version", version=f"m2a {version('m2a')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _answer_from_help(command: str, arguments: list[str]) -> None:
    """It exits, unless the arguments are for the command itself to read."""
    page = (HELP / f"{command}.txt").read_text(encoding="utf-8")
    given = [each.partition("=")[0] for each in takewhile("--".__ne__, arguments)]
    if {"-h", "--help"} & set(given):
        print(page, end="")
        sys.exit()
    known = FLAG.findall(page.partition("\n\n")[0])  # in its usage
    for flag in filter(FLAG.fullmatch, given):
        if not any(each.startswith(flag.lower()) for each in known):  # some take abbreviations
            like = "".join(f"; did you mean {each}?" for each in get_close_matches(flag, known, 1))
            advice = like or f"; `m2a {command} --help` lists the flags"
            print(f"m2a {command}: error: unrecognized arguments: {flag}{advice}", file=sys.stderr)
            sys.exit(2)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        _parser().parse_args()  # it prints the help, the version or the mistake, and exits
    module, _ = COMMANDS[command := sys.argv.pop(1)]
    _answer_from_help(command, sys.argv[1:])
    with errors_as_one_line():
        import_module(module).main()


if __name__ == "__main__":
    main()
