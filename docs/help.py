"""Writes each command's `--help` into a folder. `make generated` runs it for `m2a/help`."""

import os
import sys
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path

from m2a.__main__ import COMMANDS

if __name__ == "__main__":
    folder, os.environ["COLUMNS"] = Path(sys.argv[1]), "82"  # argparse leaves two free
    sys.argv[1:] = ["--help"]
    for command, (module, _) in COMMANDS.items():
        main, path = import_module(module).main, folder / f"{command}.txt"
        with path.open("w", encoding="utf-8") as page, redirect_stdout(page), suppress(SystemExit):
            main()
