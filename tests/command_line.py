"""Runs a script as __main__ in a process of its own, forked from a server that has imported torch once."""

import json
import multiprocessing
import os
import runpy
import sys
import time
import uuid
from pathlib import Path

METHOD = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
CONTEXT = multiprocessing.get_context(METHOD)
if METHOD == "forkserver":
    PACKAGES = ["torch.utils.tensorboard", "torch._dynamo", "stable_baselines3", "ale_py", "tyro", "pytest"]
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
        self.process.join(400)
        self.process.kill()
        return self.process.exitcode


def succeed(script, **settings):
    command = Command(script, **settings)
    assert command.finish() == 0, command.output
    assert "Traceback" not in command.output
    return command.output


def refusal(script, **settings):
    """The one line with which the script gives up."""
    command = Command(script, **settings)
    assert command.finish() == 1, command.output
    assert "Traceback" not in command.output, command.output
    last_line = command.output.splitlines()[-1]
    assert last_line.startswith("error: "), command.output
    return last_line
