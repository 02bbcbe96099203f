"""The commands, and a server, inside the process that is measured."""

import socket
import sys
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import Thread

from m2a.__main__ import COMMANDS
from m2a.client import Client
from m2a.errors import ServerError, UnavailableError


def run(command: str, *arguments: object) -> None:
    sys.argv = [command, *map(str, arguments)]
    # Without `errors_as_one_line`, which handles signals and so needs the main thread.
    main = import_module(COMMANDS[command][0]).main
    getattr(main, "__wrapped__", main)()


@cache
def serving(model: Path) -> Client:
    """Until the process ends."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    flags = ["--model", model, "--state", model.with_name("state"), "--port", port]
    flags += ["--device", "cpu", "--precision", "fp32", "--log-level", "error"]
    flags += ["--budget", 0]  # a step's cost is the network's
    (server := Thread(target=run, args=("serve", *flags), daemon=True)).start()
    client = Client(f"http://127.0.0.1:{port}", patience=0)
    while server.is_alive():
        with suppress(UnavailableError):
            client.models()
            return client
        time.sleep(0.05)
    raise ServerError("the server didn't start; its own message is above")
