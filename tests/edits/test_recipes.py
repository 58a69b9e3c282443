"""Each recipe, applied and run by the commands that docs/recipes.md prints."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from command_line import refusal, succeed, to_flags
from helpers import (
    ROOT,
    assert_logs_whole,
    build_agent,
    compute_gae,
    import_mine,
    load,
    make_batch,
    read_curves,
    read_episodes,
    same_weights,
    spy,
    tiny,
    train_tiny,
    use_counter_game,
    watch_gae,
    watch_iterations,
)
from pretend_gpu import FAR, PretendGpu

import ppo_atari
import ppo_discrete
from benchmark.playing import Witness

PAGE = (ROOT / "docs/recipes.md").read_text("utf-8")
COMMANDS = {
    found[2]: found.groups() for found in re.finditer(r"(patch .* recipes/(.*)\.diff)\n(.*)", PAGE)
}
TARGETS = {  # for the mean of the last 100 episodes, or 30 where there are few
    "masks": (30, 0),  # a random policy scores about -195 with the mask
    "repeat": (30, 90),  # the task's own mark; standing still scores 0
    "gaussian": (30, -350),  # -1,200, and one that stalls -570
    "kl-penalty": (30, 120),  # 22
    "mixed-actions": (100, 0.8),  # with either part ignored, at most about 0.7
    "image-and-vector": (100, 0.9),  # 0.5
    "lstm": (100, 400),
    "curiosity": (100, 4),  # the most is 5
    "adaptive-rate": (30, 120),
}


def apply(name):
    command = shlex.split(COMMANDS[name][0])
    subprocess.run(
        [*command[:2], Path("mine.py").absolute(), *command[3:], "--fuzz=0"], cwd=ROOT, check=True
    )
    return import_mine()


def get_flags(name):
    return shlex.split(COMMANDS[name][2].partition("mine.py")[2])


def test_every_recipe_is_documented():
    assert COMMANDS.keys() == {path.stem for path in ROOT.glob("recipes/*.diff")}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"distributed"}))
def test_a_recipe_trains_resumes_and_evaluates(name):
    mine = apply(name)
    sizes = dict(num_envs=2, num_steps=8, num_minibatches=2, update_epochs=1, cuda=False)
    succeed(mine, flags=get_flags(name), **sizes, run_dir="run", stop_at=16)
    succeed(mine, resume="run", stop_at=32)
    assert load()["global_step"] == 32
    for deterministic in (False, True):
        args = mine.Args(
            evaluate="run", eval_episodes=2, eval_max_steps=5, deterministic=deterministic
        )
        assert np.isfinite(mine.evaluate(args)).tolist() == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_a_recipe_learns_as_printed(name):
    succeed(apply(name), flags=get_flags(name), run_dir="run", cuda=False)
    count, target = TARGETS[name]
    assert read_episodes()[-count:, 1].mean() > target


@pytest.mark.slow
def test_without_curiosity_the_same_command_never_opens_the_lock():
    succeed(
        apply("curiosity"), flags=get_flags("curiosity"), bonus_coef=0, run_dir="run", cuda=False
    )
    assert read_episodes()[-100:, 1].mean() < 0.5


@pytest.mark.parametrize(
    ("name", "tag"), [("curiosity", "losses/novelty"), ("adaptive-rate", "charts/rate_factor")]
)
def test_a_recipes_own_state_is_logged_and_carries_on_across_a_resume(name, tag):
    """Episodes end with each rollout and are not random, so a resume equals an unbroken run."""
    mine, task = (
        apply(name),
        dict(env_id="scripted_envs:Counter-v0", env_kwargs={"length": 4}, norm_obs=False),
    )
    train_tiny(mine, **task, run_dir="unbroken")
    train_tiny(mine, **task, stop_at=32)
    mine.train(mine.Args(resume="run"))
    curve = read_curves()[tag][:, 1].tolist()
    assert curve == read_curves("unbroken")[tag][:, 1].tolist() and len(set(curve)) == 4
    assert same_weights(load(), load("unbroken/checkpoint.pt"))


@pytest.mark.parametrize(("desired", "factor"), [(1e-30, 1 / 1.5), (1.0, 1.5)])
def test_the_rate_adapts_to_the_kl(desired, factor):
    train_tiny(apply("adaptive-rate"), desired_kl=desired, anneal_lr=False, learning_rate=1e-3)
    assert read_curves()["charts/learning_rate"][:, 1] == pytest.approx(
        1e-3 * factor ** np.arange(4)
    )


MASKED = {
    "Taxi": {"env_id": "Taxi-v4"},
    "info": {"env_id": "recipes.tasks:JobShop-v0", "env_kwargs": {"jobs": 11, "machines": 2}},
    "method": {"env_id": "recipes.tasks:JobShop-v0", "env_kwargs": {"mask_in_info": False}},
    "parts": {"env_id": "scripted_envs:Masked-v0"},
}


@pytest.mark.parametrize("task", MASKED)
def test_a_masked_action_is_never_taken_in_training_or_evaluation(task, monkeypatch):
    mine, make, witnesses = apply("masks"), gym.make, []

    def make_watched(*arguments, **named):
        witnesses.append(Witness(make(*arguments, **named)))
        return witnesses[-1]

    monkeypatch.setattr(gym, "make", make_watched)
    with warnings.catch_warnings(record=True) as caught:
        train_tiny(mine, **MASKED[task], num_steps=48, total_timesteps=192)
        mine.evaluate(mine.Args(evaluate="run", eval_episodes=2))
    assert [witness.record.illegal for witness in witnesses] == [0, 0, 0]
    assert "mask" not in str([str(warning.message) for warning in caught])

    with pytest.warns(UserWarning, match="recipes/masks.diff"):
        train_tiny(ppo_discrete, **MASKED[task], num_steps=48, total_timesteps=192, run_dir="stock")
    assert witnesses[-1].record.illegal


def test_the_stock_script_names_the_masks_recipe_once_and_only_if_there_is_a_mask():
    for env_id, count in [("Taxi-v4", 1), ("CartPole-v1", 0)]:
        output = succeed(ppo_discrete.__file__, **tiny(ppo_discrete, env_id=env_id, run_dir=env_id))
        assert output.count("UserWarning: this task's action mask is unused") == count


def test_the_masks_recipe_refuses_a_task_with_no_mask_or_one_of_another_size():
    mine = apply("masks")
    assert "gives no action mask" in refusal(mine, **tiny(mine, env_id="CartPole-v1"))
    settings = tiny(mine, {"extra": 1}, env_id="scripted_envs:Masked-v0", run_dir="other")
    assert "11 entries, for 10 choices" in refusal(mine, **settings)


@pytest.mark.slow
def test_with_masks_the_job_shop_ends_sooner_than_under_random_legal_choices():
    flags = shlex.split(re.search(r"python mine.py (.*JobShop.*)", PAGE)[1])
    succeed(apply("masks"), flags=flags, run_dir="run", cuda=False)
    returns = read_episodes()[:, 1]
    assert returns[:25].mean() < -90 and returns[-100:].mean() > -75


@pytest.mark.slow
def test_without_the_lstm_the_same_command_stays_under_100():
    succeed(ppo_discrete, flags=get_flags("lstm"), run_dir="run", cuda=False)
    assert read_episodes()[-100:, 1].mean() < 100


def test_mixed_actions_may_be_a_dict():
    mine = apply("mixed-actions")
    summary = mine.train(mine.Args(**tiny(mine, {"keyed": True}, env_id="recipes.tasks:Dial-v0")))
    # The task checks each action.
    assert len(summary.episodic_returns) == 64 and max(summary.episodic_returns) > 0


@pytest.mark.parametrize(("truncated", "last"), [(False, 4), (True, -1)])
def test_without_the_bootstrap_nothing_follows_a_time_limit(truncated, last):
    columns = [[0.0, 1.0], [1.0, 2.0], [2.0, 10.0], [False, False], [False, truncated]]
    advantages = compute_gae(
        apply("no-bootstrap"), *(np.array(column)[:, None] for column in columns), 0.5, 0.5
    )
    assert advantages.ravel().tolist() == [last / 4, last]


@pytest.mark.parametrize("name", ["kl-penalty", "no-bootstrap"])
def test_a_diff_said_to_fit_every_script_does(script, name):
    patch = ["patch", "--fuzz=0", "-o", "mine.py", script.__file__, ROOT / f"recipes/{name}.diff"]
    assert subprocess.run(patch, check=False).returncode == 0


def test_the_schedule_is_followed_across_a_resume():
    mine = apply("schedule")
    succeed(mine, **tiny(mine, ent_coef=0.1, final_ent_coef=0.02, stop_at=32))
    succeed(mine, resume="run")
    assert read_curves()["losses/ent_coef"][:, 1] == pytest.approx([0.1, 0.08, 0.06, 0.04])


@pytest.mark.parametrize("name", ["lstm", "lstm-atari"])
def test_the_lstm_forgets_at_each_end_bootstraps_with_its_memory_and_starts_at_a_ratio_of_one(
    name, monkeypatch
):
    mine, env_kwargs = apply(name), {"end": "truncated", "step": 50}
    raw = {"norm_obs": False} if name == "lstm" else {}
    if name == "lstm-atari":
        use_counter_game(mine, monkeypatch)
    estimates, steps = watch_gae(monkeypatch, mine), spy(monkeypatch, mine, "ppo_loss")
    iterations = watch_iterations(monkeypatch, mine)
    mine.train(
        mine.Args(
            **tiny(
                mine,
                env_kwargs,
                env_id="scripted_envs:Counter-v0",
                learning_rate=0,
                total_timesteps=32,
                **raw,
            )
        )
    )

    agent, row = iterations[0].agent, iterations[0].batch.observations[:1]
    memory, episode = None, np.zeros(4)
    for count in range(4):
        _, value, memory = agent.policy_and_value(torch.full_like(row, 50 * count), memory)
        episode[count] = value.item()
    # An episode runs on from the first rollout into the second.
    counts = np.arange(16)[:, None].repeat(2, 1) % 3
    values, next_values = (
        np.concatenate([arguments[i] for arguments, _ in estimates]) for i in (1, 2)
    )
    np.testing.assert_allclose(
        [values, next_values], [episode[counts], episode[counts + 1]], atol=1e-5
    )
    assert (
        abs(agent.policy_and_value(torch.full_like(row, 150), None)[1].item() - episode[3]) > 1e-3
    )
    for (_, minibatch, _), (_, figures) in steps:
        assert figures["old_approx_kl"].abs() < 1e-6
        assert figures["value_loss"].item() == pytest.approx(
            0.5 * minibatch.advantages.square().mean().item(), rel=1e-4
        )


@pytest.mark.parametrize(
    ("settings", "device"),
    [({}, "cuda:1"), ({"device": "cuda"}, "cuda:1"), ({"cuda": False}, "cpu")],
)
def test_each_process_takes_its_own_gpu_and_can_share_from_any_device(
    settings, device, monkeypatch
):
    mine, backends = apply("distributed"), []
    for name in ("RANK", "LOCAL_RANK"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.set_device", lambda _: None)
    monkeypatch.setattr(mine.dist, "is_nccl_available", lambda: True)
    monkeypatch.setattr(mine.dist, "init_process_group", backends.append)
    mine.join_processes()
    assert backends == ["cpu:gloo,cuda:nccl"]
    assert str(mine.choose_device(mine.Args(**settings))) == device


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"distributed"}))
def test_a_recipes_update_reads_each_figure_from_a_gpu_once(name):
    mine, sizes = apply(name), dict(num_envs=2, num_steps=4, num_minibatches=2, update_epochs=2)
    with PretendGpu() as gpu:
        next(mine.learn(replace(mine.parse_args(get_flags(name)), **sizes, device=str(FAR))))
    reads = sum(count for (way, _), count in gpu.crossings.items() if way == "to host")
    assert 4 + 2 + 7 <= reads <= 4 + 3 + 7 + 2  # the steps, the batch, the metrics, its own


def start_two(program, **settings):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node=2",
        program,
    ]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), "."])}
    output = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return subprocess.Popen([*command, *to_flags(settings)], env=variables, **output)


def run_two(program, **settings):
    with start_two(program, **settings) as process:
        output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


WATCH = """
import mine, torch
learn = mine.learn
def watched(*arguments, **named):
    for iteration in learn(*arguments, **named):
        if iteration.batch:
            kept = iteration.agent.state_dict(), iteration.batch.actions
            torch.save(kept, f"{iteration.global_step}-{mine.dist.get_rank()}.pt")
        yield iteration
mine.learn = watched
mine.main()
"""


@pytest.mark.slow
def test_two_processes_share_weights_and_one_log_through_a_kl_stop_and_a_resume():
    apply("distributed")
    Path("watch.py").write_text(WATCH)
    settings = tiny(ppo_atari, num_envs=4, total_timesteps=128, update_epochs=3, target_kl=1e-7)
    assert "torchrun" in run_two("watch.py", **settings, stop_at=64)
    run_two("watch.py", resume="run")
    for step in (32, 64, 96, 128):
        (weights, actions), (other_weights, other_actions) = (
            torch.load(f"{step}-{rank}.pt") for rank in (0, 1)
        )
        torch.testing.assert_close(weights, other_weights, atol=0, rtol=0)
        assert not torch.equal(actions, other_actions)
    assert load()["optimizer"][0]["step"] < 4 * 6 and len(set(read_episodes()[:, 0] % 4)) > 2
    assert_logs_whole(batch_size=32)


@pytest.mark.slow
def test_two_processes_save_and_stop_on_a_signal():
    apply("distributed")
    with start_two(
        "mine.py", **tiny(ppo_atari, total_timesteps=10**9, checkpoint_every=1)
    ) as process:
        next(line for line in process.stdout if line.startswith("Protocol"))
        while process.poll() is None and not load()["global_step"]:
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        output = process.communicate(timeout=300)[0]
    assert f"Saved at step {load()['global_step']}," in output and "SIGKILL" not in output


STEP = """
import mine, torch
mine.dist.init_process_group("gloo")
agent, args, columns = torch.load("start.pt", weights_only=False)
copy = mine.Agent(agent.observation_space, agent.action_space, args)
copy.load_state_dict(agent.state_dict())
half = mine.Batch(*(column.chunk(2)[mine.dist.get_rank()] for column in columns))
mine.update(copy, torch.optim.SGD(copy.parameters(), 0.1), half, args)
torch.save(copy.state_dict(), f"{mine.dist.get_rank()}.pt")
"""


@pytest.mark.slow
def test_a_step_of_two_processes_equals_one_on_the_joined_batch():
    apply("distributed")
    shutil.copy(ppo_atari.__file__, ".")
    args = ppo_atari.Args(**tiny(ppo_atari, num_minibatches=1))
    agent = build_agent(ppo_atari, args)
    batch = make_batch(ppo_atari, agent)
    torch.save((agent, args, tuple(batch)), "start.pt")
    Path("step.py").write_text(STEP)
    run_two("step.py")
    ppo_atari.update(agent, torch.optim.SGD(agent.parameters(), 0.1), batch, args)
    torch.testing.assert_close(torch.load("1.pt"), agent.state_dict(), atol=1e-6, rtol=0)
