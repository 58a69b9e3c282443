"""Time per step and peak memory at ten times the environments, and the gain from workers. Run it on an idle machine.

python -m benchmark.scaling
"""

import numpy as np
import tyro

from benchmark.machine import describe_machine
from benchmark.speed import TASKS, TaskName
from benchmark.trial import run_trial


def _time_workers(script: str, env_id: str, device: str) -> str:
    flags = [
        "--env-id",
        f"benchmark.slow_simulator:{env_id}",
        "--num-envs",
        "2",
        "--num-steps",
        "256",
        "--device",
        device,
    ]
    flags += ["--num-minibatches", "4", "--update-epochs", "4"]
    rounds = [
        [
            run_trial("ours", script, [*flags, "--env-backend", backend], 4).steps_per_second
            for backend in ("serial", "workers")
        ]
        for _ in range(3)
    ]
    serial, workers = np.median(rounds, axis=0)
    return f"| {script}.py | {serial:,.0f} | {workers:,.0f} | {np.median([two / one for one, two in rounds]):.2f} |"


def main(device: str = "cpu", tasks: tuple[TaskName, ...] = tuple(TASKS)) -> None:
    """Print two Markdown tables. In the first the minibatch count is kept, so minibatches grow tenfold too.

    Args:
        device: the torch device
        tasks: which tasks to time
    """
    print("; ".join(describe_machine().values()))
    print("\n| Task | Environments | Microseconds a step | Peak MB |\n|---|---|---|---|")
    for name in tasks:
        task = TASKS[name]
        flags = [*task.flags.split(), "--device", device]
        place = flags.index("--num-envs") + 1
        counts = [int(flags[place]), 10 * int(flags[place])]
        trials = []
        for count, iterations in zip(counts, [task.iterations, max(2, task.iterations // 3)], strict=True):
            flags[place] = str(count)
            trials.append(run_trial("ours", task.script, flags, iterations))
        times = " to ".join(f"{1e6 / trial.steps_per_second:,.0f}" for trial in trials)
        peaks = " to ".join(f"{trial.peak_megabytes:,.0f}" for trial in trials)
        print(f"| {name} | {counts[0]} to {counts[1]} | {times} | {peaks} |", flush=True)
    print("\n| 2 ms of CPU a step | Steps/s, one process | Steps/s, two workers | Ratio |\n|---|---|---|---|")
    for script, env_id in [("ppo_discrete", "Slow-v0"), ("ppo_continuous_beta", "SlowContinuous-v0")]:
        print(_time_workers(script, env_id, device), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
