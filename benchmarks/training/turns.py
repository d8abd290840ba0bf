"""Processes that take turns, so that a slow minute of the machine slows them all alike."""

import json
import subprocess
import sys
from contextlib import ExitStack

MARK = "report: "  # libraries print too


def wait_for_turn():
    print(f"{MARK}null", flush=True)
    if not sys.stdin.readline():
        sys.exit()


def report(**figures):
    print(f"{MARK}{json.dumps(figures)}", flush=True)


def take_turns(commands, folder, environment):
    """Start each command, and give each a turn until all have ended. Returns their reports."""
    reports, waiting = {name: [] for name in commands}, {}

    def listen(name, process):
        for line in process.stdout:
            if line.startswith(MARK):
                if (figures := json.loads(line.removeprefix(MARK))) is None:
                    waiting[name] = process
                    return
                reports[name].append(figures)
        if process.wait():
            raise SystemExit(f"{name} failed:\n{(folder / f'{name}.log').read_text()[-3000:]}")

    with ExitStack() as stack:
        for name, command in commands.items():
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            process = subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)
            listen(name, stack.enter_context(process))
        while waiting:
            name = next(iter(waiting))
            process = waiting.pop(name)
            print(file=process.stdin, flush=True)
            listen(name, process)
    return reports
