"""A reader's edits above the line, each made in a copy and run with the speed tricks on."""

from functools import partial

import numpy as np
import pytest
import torch
from command_line import succeed
from helpers import edit, import_edited, is_atari, load, read_curves, same_weights, spy, tiny, watch_iterations

import ppo_atari
import ppo_continuous_beta
import ppo_discrete

AFTER_INIT = "\n    def preprocess("
VALUE = "self.critic(features).squeeze(-1)"
LOSS = "    return loss, {\n"
WRAPPERS = "    # Your wrappers go here."
COLLECT = "        # 1. Collect"
ADAM = "    return torch.optim.Adam("
ACT = "            obs, global_step = next_obs, global_step + N\n"


def before(anchor, code):
    return anchor, code + anchor


def at_the_end_of_init(code):
    return before(AFTER_INIT, "".join(f"        {line}\n" for line in code.splitlines()))


def before_the_policy(script, code):
    """Code that may change `outputs`: the logits, or a Beta's first concentration."""
    name = "alpha" if script is ppo_continuous_beta else "logits"
    return before(
        "        policy = ", "".join(f"        {line}\n" for line in code.replace("outputs", name).splitlines())
    )


@pytest.fixture(params=[False, True], ids=["eager", "compile"])
def train(request):
    """Trains a copy. Here --compile traces as it always does, and skips only the slow generation of C++."""

    def run(mine, **changes):
        mine._compile_step = partial(mine._compile_step, backend="eager")
        return mine.train(mine.Args(**tiny(mine, plain=False, compile=request.param, **changes)))

    return run


def test_a_changed_policy_acts_learns_and_is_evaluated(script, train, monkeypatch):
    """The change is made in place, which a trace must not drop."""
    beta = script is ppo_continuous_beta
    mine = import_edited(
        script, before_the_policy(script, "outputs = outputs * 1e4" if beta else "outputs[..., 0] = -1e9")
    )
    steps, iterations = spy(monkeypatch, mine._Guard, "step"), watch_iterations(monkeypatch, mine)
    summary = train(mine, learning_rate=0)
    agent, args = mine.load_agent("run/checkpoint.pt")
    obs = mine.make_env(args).reset(seed=0)[0]
    actions = [arguments[1] for arguments, _ in steps]
    actions += [agent.predict(obs, rng) for rng in [None, *[np.random.default_rng(0)] * 20]]
    assert np.min(actions) > 0.99
    assert iterations[0].batch.log_probs.min() > -1 and summary.losses["approx_kl"] == pytest.approx(0, abs=1e-4)
    played = spy(monkeypatch, mine.Agent, "predict")
    mine.evaluate(mine.Args(evaluate="run", eval_episodes=3))
    assert np.min([action for _, action in played]) > 0.99


def test_a_new_parameter_trains_and_an_idle_head_does_no_harm(script, train, capsys):
    added = at_the_end_of_init("self.offset = nn.Parameter(torch.zeros(()))\nself.value = nn.Linear(2, 2)")
    mine = import_edited(script, added, (VALUE, f"{VALUE} + self.offset"))
    train(mine, stop_at=32)
    early = load()["agent"]
    mine.train(mine.Args(resume="run"))
    assert 0 != early["offset"] != load()["agent"]["offset"]
    assert torch.equal(early["value.weight"], load()["agent"]["value.weight"])
    assert isinstance(mine.load_agent("run")[0].value, torch.nn.Linear)
    assert "is off" not in capsys.readouterr().out


HALVED = """class Halved(nn.Sequential):
    def forward(self, inputs):
        return super().forward(inputs) / 2 + 1


"""
NETWORKS = {
    "bare": lambda script: [at_the_end_of_init(f"self.actor = nn.Linear({'512, 3' if is_atari(script) else '3, 2'})")],
    "subclass": lambda _: [before("class Agent(", HALVED), at_the_end_of_init("self.actor = Halved(self.actor)")],
    "norm": lambda script: [
        at_the_end_of_init(f"self.actor = nn.Sequential(nn.LayerNorm({512 if is_atari(script) else 3}), self.actor)")
    ],
}


@pytest.mark.parametrize("network", NETWORKS)
def test_a_changed_network_runs_as_written(script, train, network):
    """The plain path is the reader's code and nothing else, so it says what is right."""
    mine = import_edited(script, *NETWORKS[network](script))
    fast = train(mine, total_timesteps=32)
    plain = mine.train(mine.Args(**tiny(mine, total_timesteps=32, run_dir="plain")))
    assert fast.episodic_returns == pytest.approx(plain.episodic_returns, abs=1e-4)
    torch.testing.assert_close(load()["agent"], load("plain/checkpoint.pt")["agent"], atol=2e-5, rtol=0)


def test_a_dilated_convolution_is_not_folded(train, monkeypatch):
    mine = import_edited(ppo_atari, ("kernel_size=4, stride=2", "kernel_size=4, stride=2, dilation=2"))
    iterations = watch_iterations(monkeypatch, mine)
    train(mine, precision="bfloat16", num_steps=2, total_timesteps=4)
    layer, images = iterations[0].agent.trunk[2], torch.randn(1, 32, 20, 20)
    assert type(layer) is mine.FoldedConv2d
    torch.testing.assert_close(layer(images), torch.conv2d(images, layer.weight, layer.bias, 2, 0, 2))


@pytest.mark.parametrize("optimizer", ["RMSprop(agent.parameters(), 1e-4", "AdamW(agent.parameters(), 1e-4"])
def test_another_optimizer_trains_anneals_and_resumes(script, train, optimizer):
    """A decay of 100 shrinks each weight by a hundredth in a step at the full rate."""
    mine = import_edited(script, before(ADAM, f"    return torch.optim.{optimizer}, weight_decay=100)\n"))
    train(mine, stop_at=32)
    early = load()
    mine.train(mine.Args(resume="run"))
    assert read_curves()["charts/learning_rate"][:, 1] == pytest.approx([1e-4, 7.5e-5, 5e-5, 2.5e-5])
    assert (early["optimizer"][0]["step"], load()["optimizer"][0]["step"]) == (4, 8)
    name = next(name for name in early["agent"] if name.endswith("weight"))
    shrinking = 1 - load()["agent"][name].norm() / early["agent"][name].norm()
    assert shrinking == pytest.approx(0.015, abs=0.002) if "AdamW" in optimizer else shrinking > 1e-4
    with pytest.raises(script.RunError, match="not Adam: use --init-from"):
        script.train(script.Args(resume="run", total_timesteps=128))


def test_compile_steps_aside_for_a_gradient_hook(train, capsys):
    mine = import_edited(ppo_discrete, at_the_end_of_init("self.critic[-1].bias.register_hook(torch.zeros_like)"))
    train(mine)
    assert load()["agent"]["critic.4.bias"] == 0
    assert ("--compile is off" in capsys.readouterr().out) == load()["settings"]["compile"]


def test_each_environment_may_differ_and_the_vector_may_be_wrapped(vector_script, monkeypatch):
    limited = "[make_flat_env, lambda: gym.wrappers.TimeLimit(make_flat_env(), 2)]"
    wrap = before("    return envs, agent,", "    envs = gym.wrappers.vector.TransformReward(envs, np.zeros_like)\n")
    mine = import_edited(vector_script, ("[make_flat_env] * args.num_envs", limited), wrap)
    estimates = spy(monkeypatch, mine, "compute_gae")
    assert set(mine.train(mine.Args(**tiny(mine))).episodic_lengths) == {2, 5}
    assert not estimates[0][0][0].any()


def test_an_optimizer_made_inside_learn_is_refused(script):
    mine = import_edited(script, before(COLLECT, "        optimizer = make_optimizer(agent, args)\n"))
    with pytest.raises(mine.RunError, match="could not resume"):
        mine.train(mine.Args(**tiny(mine)))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("seed_everything", before("class Agent(", "def seed_everything(seed): ...\n\n\n")),
        ("random", before("from typing import", "from numpy import random\n")),
        ("deterministic", before("    @property\n    def batch_size", "    deterministic: bool = True\n\n")),
    ],
)
def test_a_name_that_is_defined_again_below_the_line_is_refused(script, name, change):
    with pytest.raises(NameError, match=f"^{name} is defined again"):
        import_edited(script, change)


def test_a_script_can_be_reloaded(script):
    mine = import_edited(script, before("from typing import", "import random\n"))
    mine.__spec__.loader.exec_module(mine)
    assert mine.train(mine.Args(**tiny(mine))).global_step == 64


def test_a_new_field_is_a_flag_and_is_saved(script):
    fields = [
        before("    exp_name: str", "    in_task: int = 1  # a new one\n"),
        before("    norm_adv: bool", "    notes: Path | None = None\n"),
        before("    @property\n    def batch_size", "    in_args: tuple[float, ...] = (1.0,)\n\n"),
        before("from typing import", "from pathlib import Path\n"),
    ]
    mine = edit(
        script, *fields, before(COLLECT, "        print('seen', args.in_task, args.notes.name, args.in_args)\n")
    )
    succeed(mine, **tiny(script, in_task=2, notes="a/b", in_args=(3, 4), stop_at=16))
    assert "seen 2 b (3.0, 4.0)" in succeed(mine, resume="run", stop_at=32)


def test_a_new_loss_term_has_a_gradient_and_a_new_figure_is_logged(script, train):
    term = LOSS, f"    loss = loss + 1e6 * values.mean()\n{LOSS}        'mean_value': values.mean(),\n"
    train(
        import_edited(script, term),
        learning_rate=1e-4,
        **{} if is_atari(script) else {"env_kwargs": {"obs": "shifted"}},
    )
    assert read_curves()["losses/grad_norm"][:, 1].min() > 1e5
    assert (load()["agent"]["critic.bias" if is_atari(script) else "critic.4.bias"] < -3e-4).all()
    assert len(read_curves()["losses/mean_value"]) == 4


def test_shaped_rewards_are_learnt_from_and_the_score_stays_raw(script, train, monkeypatch):
    mine = import_edited(script, before(WRAPPERS, "    env = gym.wrappers.TransformReward(env, lambda _: -77.0)\n"))
    estimates = spy(monkeypatch, mine, "compute_gae")
    shaped = train(mine, learning_rate=0, **{} if is_atari(script) else {"norm_reward": False})
    raw = script.train(script.Args(**tiny(script, learning_rate=0, run_dir="raw")))
    assert (estimates[0][0][0] == -77).all()
    assert shaped.episodic_returns == pytest.approx(raw.episodic_returns, abs=1e-4) and raw.episodic_returns


def test_a_time_limit_added_among_the_wrappers_ends_episodes(vector_script):
    mine = import_edited(vector_script, before(WRAPPERS, "    env = gym.wrappers.TimeLimit(env, 3)\n"))
    assert set(mine.train(mine.Args(**tiny(mine))).episodic_lengths) == {3}


def test_settings_changed_during_a_run_take_effect_and_are_not_saved(script, train):
    schedule = "        args.clip_coef, args.learning_rate = (1e-9, 3e-3) if global_step >= 32 else (1e9, 1e-3)\n"
    mine = import_edited(script, before("        progress = ", schedule))
    train(mine, anneal_lr=False)
    assert (read_curves()["losses/clipfrac"][:, 1] > 0.2).tolist() == [False, False, True, True]
    assert read_curves()["charts/learning_rate"][:, 1] == pytest.approx([1e-3, 1e-3, 3e-3, 3e-3])
    assert load()["settings"]["clip_coef"] == script.Args.clip_coef


STATE = {
    "an attribute that the rollout sets": [
        at_the_end_of_init("self.push = torch.zeros(2)"),
        before(ACT, "            agent.push = torch.tensor([0.0, 99.0] if global_step % 4 else [99.0, 0.0])\n"),
        ("self.actor(features)", "(self.actor(features) + self.push)"),
    ],
    "a counter in the policy": [
        at_the_end_of_init("self.calls = 0"),
        before("        features = self.trunk(obs)\n", "        self.calls += 1\n"),
        ("self.actor(features)", "(self.actor(features) + torch.tensor([0.0, 3.0]) * (self.calls % 3 - 1))"),
    ],
    "a random branch": [
        before("        features = self.trunk(obs)\n", "        sign = -99 if np.random.rand() < 0.2 else 0\n"),
        ("self.actor(features)", "(self.actor(features) + torch.tensor([0.0, sign]))"),
    ],
    "a hook added in mid-run": [
        before(ACT, "            if global_step == 20:\n                agent.actor.register_forward_hook(tilt)\n"),
        before("class Agent(", "def tilt(_layer, _inputs, outputs):\n    return outputs + torch.arange(2) * 5\n\n\n"),
    ],
    "a mask that seldom bites": [
        ("self.actor(features)", "self.actor(features).masked_fill(obs[:, :2] > 0.8, -9)"),
    ],
}


@pytest.mark.parametrize("state", STATE)
def test_what_no_sample_of_numbers_would_show_is_followed_too(vector_script, state):
    mine = import_edited(vector_script, *STATE[state])
    fast, plain = (mine.train(mine.Args(**tiny(mine, plain=on, run_dir=str(on)))) for on in (False, True))
    unedited = vector_script.train(vector_script.Args(**tiny(vector_script)))
    assert fast.episodic_returns == pytest.approx(plain.episodic_returns, abs=1e-3)
    assert fast.episodic_returns != pytest.approx(unedited.episodic_returns, abs=1e-3)


def test_a_trick_that_cannot_follow_says_so_once_and_prints_still_work(train, capsys):
    prints = [before("        features = self.trunk(obs)\n", "        print('policy')\n")]
    mine = import_edited(ppo_discrete, *prints)
    train(mine, total_timesteps=16)
    lines = capsys.readouterr().out.splitlines()
    assert lines.count("policy") == 8 + 2 + 2  # the rollout, its two passes, and the minibatches
    assert sum("Acting in NumPy is off" in line for line in lines) == 1
    ppo_discrete.train(ppo_discrete.Args(**tiny(ppo_discrete, total_timesteps=16, run_dir="unedited")))
    assert same_weights(load(), load("unedited/checkpoint.pt"))


def test_the_printed_protocol_and_the_native_backend_follow_the_wrappers(capsys):
    changes = [("_FRAME_SKIP = 4", "_FRAME_SKIP = 2"), ("WarpFrame(env, 84, 84)", "WarpFrame(env, 64, 48)")]
    changes += [("(env, (84, 84))", "(env, (48, 64))"), ("    env = atari_wrappers.ClipRewardEnv(env)", "")]
    mine = import_edited(ppo_atari, *changes)
    env = mine.make_env(mine.Args(), native=True)
    env.reset(seed=0)
    first, second = env.step(0), env.step(0)
    assert first[0].shape == (4, 48, 64) and second[4]["episode_frame_number"] - first[4]["episode_frame_number"] == 2
    assert "skip 2 with max, 64x48 grey, episodic life, FIRE on reset, stack" in mine.describe_protocol(
        mine.Args(), None
    )


@pytest.mark.parametrize(
    ("anchor", "wrapper", "reason"),
    [
        (WRAPPERS, "TransformAction(env, lambda action: 3 - action, None)", "changes or drops actions"),
        ("    env = atari_wrappers.WarpFrame", "TransformObservation(env, np.flipud, None)", "usual wrappers"),
    ],
)
def test_the_native_backend_refuses_a_wrapper_that_it_would_pass_over(anchor, wrapper, reason):
    mine = import_edited(ppo_atari, before(anchor, f"    env = gym.wrappers.{wrapper}\n"))
    with pytest.raises(mine.RunError, match=reason):
        mine.train(mine.Args(**tiny(mine, env_id="BreakoutNoFrameskip-v4", env_backend="native")))
