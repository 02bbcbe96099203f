"""Commands in this process, which has imported torch already."""

import sys
from importlib import import_module

import pytest

from m2a.__main__ import COMMANDS


def command(name, *arguments, page=False):
    """Its errors are raised. A report has no page unless asked, since charts take seconds."""
    with pytest.MonkeyPatch.context() as patch:
        if not page:
            patch.setitem(sys.modules, "evaluation.report.page", None)
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        main = import_module(COMMANDS[name][0]).main
        getattr(main, "__wrapped__", main)()
