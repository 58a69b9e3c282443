"""Runs a script as __main__ in its own process, forked from a server that has imported torch."""

import json
import multiprocessing
import os
import runpy
import signal
import sys
import time
import uuid
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest

METHOD = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
CONTEXT = multiprocessing.get_context(METHOD)
if METHOD == "forkserver":
    PACKAGES = [
        "torch.utils.tensorboard",
        "torch._dynamo",
        "stable_baselines3",
        "ale_py",
        "tyro",
        "pytest",
    ]
    CONTEXT.set_forkserver_preload(PACKAGES)


def to_flags(settings):
    flags = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, tuple):
            flags += [f"--{flag}", *map(str, value)]
        else:
            flags.append(f"--{flag}={json.dumps(value) if isinstance(value, dict) else value}")
    return flags


def become_script(path, flags, log, variables, setup):
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(log.parent)
    if hasattr(os, "setsid"):
        os.setsid()  # so that a test can signal the whole group, as a terminal does
    # A shell's background jobs start with it ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)  # as in a process started from a shell
    exec(setup, {})
    sys.argv = [path, *flags]
    runpy.run_path(path, run_name="__main__")


class Command:
    """A started script. setup is Python to run first, to stand in for another kind of machine."""

    def __init__(self, script, setup="", flags=(), **settings):
        self.log = Path(f"{uuid.uuid4().hex}.log").absolute()
        self.log.touch()
        details = (
            str(getattr(script, "__file__", script)),
            [*flags, *to_flags(settings)],
            self.log,
            dict(os.environ),
            setup,
        )
        self.process = CONTEXT.Process(target=become_script, args=details)
        self.process.start()

    @property
    def output(self):
        return self.log.read_text()

    def wait_until(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert self.process.is_alive() and time.monotonic() < deadline, self.output
            time.sleep(0.005)

    def finish(self):
        self.process.join(200)
        self.process.kill()
        return self.process.exitcode


def call(script, setup="", flags=(), **settings):
    """The exit status and the output. A process is started only for a path, or for a setup."""
    if setup or not hasattr(script, "main"):
        command = Command(script, setup, flags, **settings)
        return command.finish(), command.output
    with (
        redirect_stdout(StringIO()) as output,
        redirect_stderr(output),
        pytest.MonkeyPatch.context() as patch,
    ):
        # main changes the path, and the signals' handlers.
        patch.setattr(sys, "path", list(sys.path))
        handlers = {number: signal.getsignal(number) for number in signal.Signals}
        try:
            script.main([*flags, *to_flags(settings)])
        except SystemExit as stop:
            return (
                (1, f"{output.getvalue()}{stop}")
                if isinstance(stop.code, str)
                else (stop.code, output.getvalue())
            )
        finally:
            for number, handler in handlers.items():
                if signal.getsignal(number) != handler:
                    signal.signal(number, handler)
    return 0, output.getvalue()


def succeed(script, **settings):
    status, output = call(script, **settings)
    assert status == 0 and "Traceback" not in output, output
    return output


def refusal(script, **settings):
    """The one line with which the script gives up."""
    status, output = call(script, **settings)
    assert status == 1 and "Traceback" not in output, output
    assert output.splitlines()[-1].startswith("error: "), output
    return output.splitlines()[-1]
