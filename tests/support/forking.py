"""Real processes, forked from one that has done the imports, which are most of a start."""

import multiprocessing
import os
import runpy
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["service.app", "timm", "uvicorn"])


class Forked:
    """`python -m MODULE`, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, command, stdout, stderr, env, threads=1, cwd=".", umask=0o022):
        arguments = (command[2:], stdout.name, stderr.name, env, threads, cwd, umask)
        self._process = _context.Process(target=_run_module, args=arguments, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds):
        self._process.join(seconds)
        assert self.poll() is not None, f"still running after {seconds} s"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run_module(arguments, stdout, stderr, env, threads, cwd, umask):
    import torch

    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    multiprocessing.current_process().daemon = False  # or it couldn't start cameras' readers
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(env)
    torch.set_num_threads(threads)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
