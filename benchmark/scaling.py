"""Time the scripts at ten times the environments, and with workers: python -m benchmark.scaling"""

import time
from dataclasses import replace
from typing import Any, Literal

import gymnasium as gym

from benchmark import run_command
from benchmark.pages import format_table
from benchmark.provenance import describe_machine
from benchmark.timing import COLUMNS, TABLES, Workload, time_in_turns

TaskName = Literal["CartPole", "HalfCheetah", "Breakout"]
SLOW_TASKS = {"ppo_discrete": "Slow-v0", "ppo_continuous_beta": "SlowContinuous-v0"}
SECONDS_PER_STEP = 0.002


class Slow(gym.Wrapper):
    """Burns CPU at each step, to stand in for a slow simulator."""

    def step(self, action: Any) -> Any:
        end = time.process_time() + SECONDS_PER_STEP
        while time.process_time() < end:
            pass
        return self.env.step(action)


gym.register("Slow-v0", lambda **settings: Slow(gym.make("CartPole-v1", **settings)))
gym.register("SlowContinuous-v0", lambda **settings: Slow(gym.make("Pendulum-v1", **settings)))


def main(
    device: str = "cpu", tasks: tuple[TaskName, ...] = ("CartPole", "HalfCheetah", "Breakout")
) -> int:
    """Print Markdown tables, on an idle machine. Minibatches grow tenfold with the environments.

    Args:
        device: the torch device
        tasks: which tasks to time
    """
    print("; ".join(describe_machine().values()))
    for name in tasks:
        small = Workload(**TABLES["equal-settings"][name]["workload"]).with_flags(
            f"--device {device}"
        )
        large = replace(
            small, num_envs=10 * small.num_envs, iterations=max(2, small.iterations // 3)
        )
        sides = {f"`--num-envs {side.num_envs}`": side for side in (small, large)}
        print("\n" + format_table([name, *COLUMNS], time_in_turns(sides, rounds=1)), flush=True)
    for script, env_id in SLOW_TASKS.items():
        flags = f"--env-id benchmark.scaling:{env_id} --device {device}"
        flags += " --num-minibatches 4 --update-epochs 4"
        slow = Workload(script, flags, num_envs=2, num_steps=256, iterations=4)
        sides = {
            f"`{choice}`": slow.with_flags(choice)
            for choice in ("--env-backend serial", "--env-backend workers")
        }
        print(
            "\n"
            + format_table([f"{script}.py, 2 ms a step", *COLUMNS], time_in_turns(sides, rounds=3)),
            flush=True,
        )
    return 0


if __name__ == "__main__":
    run_command(main)
