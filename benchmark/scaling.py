"""Time the scripts at ten times the environments, and with workers, on an idle machine: python -m benchmark.scaling"""

from dataclasses import replace
from statistics import median
from typing import Literal

from benchmark import run_command
from benchmark.pages import format_table
from benchmark.provenance import describe_machine
from benchmark.speed import WORKLOADS, Workload

TaskName = Literal["CartPole", "HalfCheetah", "Breakout"]
SLOW_TASKS = {"ppo_discrete": "Slow-v0", "ppo_continuous_beta": "SlowContinuous-v0"}


def time_tenfold(name: str, device: str) -> list[str]:
    small = WORKLOADS[name]
    large = replace(small, num_envs=10 * small.num_envs, iterations=max(2, small.iterations // 3))
    trials = [workload.time(f"--device {device}") for workload in (small, large)]
    times = " to ".join(f"{1e6 / trial.steps_per_second:,.0f}" for trial in trials)
    peaks = " to ".join(f"{trial.peak_megabytes:,.0f}" for trial in trials)
    return [name, f"{small.num_envs} to {large.num_envs}", times, peaks]


def time_workers(script: str, device: str) -> list[str]:
    workload = Workload(script, f"benchmark.slow_simulator:{SLOW_TASKS[script]}", 2, 256, 4, 4, iterations=4)
    serial, workers = [], []
    for _ in range(3):
        serial.append(workload.time(f"--device {device} --env-backend serial").steps_per_second)
        workers.append(workload.time(f"--device {device} --env-backend workers").steps_per_second)
    ratio = median(two / one for one, two in zip(serial, workers, strict=True))
    return [f"{script}.py", f"{median(serial):,.0f}", f"{median(workers):,.0f}", f"{ratio:.2f}"]


def main(device: str = "cpu", tasks: tuple[TaskName, ...] = ("CartPole", "HalfCheetah", "Breakout")) -> int:
    """Print two Markdown tables. In the first the minibatch count is kept, so minibatches grow tenfold too.

    Args:
        device: the torch device
        tasks: which tasks to time
    """
    print("; ".join(describe_machine().values()))
    header = ["Task", "Environments", "Microseconds a step", "Peak MB"]
    print("\n" + format_table(header, [time_tenfold(name, device) for name in tasks]), flush=True)
    header = ["2 ms of CPU a step", "Steps/s, one process", "Steps/s, two workers", "Ratio"]
    print("\n" + format_table(header, [time_workers(script, device) for script in SLOW_TASKS]))
    return 0


if __name__ == "__main__":
    run_command(main)
