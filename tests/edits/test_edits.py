"""A reader's edits above the line, each made in a copy."""

import numpy as np
import pytest
import torch
from command_line import refusal, succeed
from helpers import (
    edit,
    import_edited,
    is_atari,
    load,
    read_curves,
    spy,
    tiny,
    train_tiny,
    watch_gae,
    watch_iterations,
)
from torch.optim.optimizer import register_optimizer_step_pre_hook

import ppo_atari
import ppo_continuous_beta
import ppo_discrete

AFTER_INIT = "\n    def policy_and_value("
VALUE = "self.critic(features).squeeze(-1)"
LOSS = "    return loss, {\n"
WRAPPERS = "    # Your wrappers go here."
COLLECT = "            # 1. Play"
YIELD = "            yield Iteration(step, agent, kept, episodes"
RESTORE = "        step = restore(kept"
OPTIMIZER = "def make_optimizer(agent: Agent, args: Args) -> torch.optim.Optimizer:\n"


def before(anchor, code):
    return anchor, code + anchor


def at_the_end_of_init(code):
    return before(AFTER_INIT, "".join(f"        {line}\n" for line in code.splitlines()))


def before_the_policy(script, code):
    """Code that may change `outputs`: the logits, or a Beta's first concentration."""
    if script is ppo_continuous_beta:
        return before("        parts = Beta(", f"        {code.replace('outputs', 'alpha')}\n")
    anchor = "        logits = self.actor(features)\n"
    return anchor, f"{anchor}        {code.replace('outputs', 'logits')}\n"


@pytest.fixture(params=[False, True], ids=["eager", "compile"])
def train(request):
    """Trains a copy. Here --compile traces as always, and skips only the slow generation of C++."""
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend="eager"):
        yield lambda mine, **changes: mine.train(
            mine.Args(**tiny(mine, compile=request.param, **changes))
        )


def test_a_changed_policy_acts_learns_and_is_evaluated(script, train, monkeypatch):
    """The change is made in place, which a trace must not drop."""
    beta = script is ppo_continuous_beta
    mine = import_edited(
        script,
        before_the_policy(script, "outputs = outputs * 1e4" if beta else "outputs[..., 0] = -1e9"),
    )
    steps, iterations = spy(monkeypatch, mine.Tidy, "step"), watch_iterations(monkeypatch, mine)
    summary = train(mine, learning_rate=0)
    agent, args = mine.load_agent("run/checkpoint.pt")
    obs = mine.make_env(args).reset(seed=0)[0]
    actions = [arguments[1] for arguments, _ in steps]
    actions += [agent.predict(obs, rng) for rng in [None, *[np.random.default_rng(0)] * 20]]
    assert np.min(actions) > 0.99
    assert iterations[0].batch.log_probs.min() > -1 and summary.losses[
        "approx_kl"
    ] == pytest.approx(0, abs=1e-4)
    played = spy(monkeypatch, mine.Agent, "predict")
    mine.evaluate(mine.Args(evaluate="run", eval_episodes=3))
    assert np.min([action for _, action in played]) > 0.99


def test_a_new_parameter_trains_and_an_idle_head_does_no_harm(script, train):
    added = at_the_end_of_init(
        "self.offset = nn.Parameter(torch.zeros(()))\nself.value = nn.Linear(2, 2)"
    )
    mine = import_edited(script, added, (VALUE, f"{VALUE} + self.offset"))
    train(mine, stop_at=32)
    early = load()["agent"]
    mine.train(mine.Args(resume="run"))
    assert 0 != early["offset"] != load()["agent"]["offset"]
    assert torch.equal(early["value.weight"], load()["agent"]["value.weight"])
    assert isinstance(mine.load_agent("run")[0].value, torch.nn.Linear)


HALVED = """class Halved(nn.Sequential):
    def forward(self, inputs):
        return super().forward(inputs) / 2 + 1


"""
NETWORKS = {
    "bare": lambda script: [
        at_the_end_of_init(f"self.actor = nn.Linear({'512, 3' if is_atari(script) else '3, 2'})")
    ],
    "subclass": lambda _: [
        before("class Agent(", HALVED),
        at_the_end_of_init("self.actor = Halved(self.actor)"),
    ],
    "norm": lambda script: [
        at_the_end_of_init(
            f"norm = nn.LayerNorm({512 if is_atari(script) else 3})\n"
            "self.actor = nn.Sequential(norm, self.actor)"
        )
    ],
}


@pytest.mark.parametrize("network", NETWORKS)
def test_a_changed_network_trains_and_loads(script, network):
    mine = import_edited(script, *NETWORKS[network](script))
    for name, rate in [("still", 0), ("run", 1e-3)]:
        mine.train(mine.Args(**tiny(mine, total_timesteps=32, learning_rate=rate, run_dir=name)))
    still, trained = (mine.load_agent(name)[0] for name in ("still", "run"))
    assert not any(map(torch.equal, still.actor.parameters(), trained.actor.parameters()))


def test_a_dilated_convolution_trains_in_bfloat16():
    mine = import_edited(
        ppo_atari, ("kernel_size=4, stride=2", "kernel_size=4, stride=2, dilation=2")
    )
    mine.train(mine.Args(**tiny(mine, precision="bfloat16", num_steps=2, total_timesteps=4)))
    assert load()["agent"]["trunk.7.weight"].shape == (512, 64 * 5 * 5)


@pytest.mark.parametrize(
    "optimizer", ["RMSprop(agent.parameters(), 1e-4", "AdamW(agent.parameters(), 1e-4"]
)
def test_another_optimizer_trains_anneals_and_resumes(script, optimizer):
    """A decay of 100 shrinks each weight by a hundredth in a step at the full rate."""
    mine = import_edited(
        script, (OPTIMIZER, f"{OPTIMIZER}    return torch.optim.{optimizer}, weight_decay=100)\n")
    )
    train_tiny(mine, stop_at=32)
    early = load()
    mine.train(mine.Args(resume="run"))
    assert read_curves()["charts/learning_rate"][:, 1] == pytest.approx(
        [1e-4, 7.5e-5, 5e-5, 2.5e-5]
    )
    assert (early["optimizer"][0]["step"], load()["optimizer"][0]["step"]) == (4, 8)
    name = next(name for name in early["agent"] if name.endswith("weight"))
    shrinking = 1 - load()["agent"][name].norm() / early["agent"][name].norm()
    assert (
        shrinking == pytest.approx(0.015, abs=0.002) if "AdamW" in optimizer else shrinking > 1e-4
    )
    with pytest.raises(script.RunError, match=f"would lose the run's .*{optimizer[:5]}"):
        script.train(script.Args(resume="run", total_timesteps=128))


def test_a_gradient_hook_is_called(train):
    train(
        import_edited(
            ppo_discrete, at_the_end_of_init("self.critic[-1].bias.register_hook(torch.zeros_like)")
        )
    )
    assert load()["agent"]["critic.4.bias"] == 0 != load()["agent"]["actor.4.bias"][0]


def test_the_vector_of_environments_may_be_wrapped(vector_script, monkeypatch):
    wrap = "        envs = gym.wrappers.vector.TransformReward(envs, np.zeros_like)\n"
    mine = import_edited(vector_script, before("        optimizer = make_optimizer(", wrap))
    estimates = watch_gae(monkeypatch, mine)
    assert any(train_tiny(mine).episodic_returns) and not estimates[0][0][0].any()


def test_a_new_field_is_a_flag_and_is_saved(script):
    fields = [
        before("    exp_name: str", "    in_task: int = 1  # a new one\n"),
        before("    norm_adv: bool", "    notes: Path | None = None\n"),
        before("    cuda: bool", "    in_args: tuple[float, ...] = (1.0,)\n"),
    ]
    mine = edit(
        script,
        *fields,
        before(COLLECT, "            print('seen', args.in_task, args.notes.name, args.in_args)\n"),
    )
    succeed(mine, **tiny(script, in_task=2, notes="a/b", in_args=(3, 4), stop_at=16))
    assert "seen 2 b (3.0, 4.0)" in succeed(mine, resume="run", stop_at=32)


def test_a_new_loss_term_has_a_gradient_and_a_new_figure_is_logged(script, train):
    term = (
        LOSS,
        f"    loss = loss + 1e6 * values.mean()\n{LOSS}        'mean_value': values.mean(),\n",
    )
    train(
        import_edited(script, term),
        learning_rate=1e-4,
        **{} if is_atari(script) else {"env_kwargs": {"obs": "shifted"}},
    )
    assert read_curves()["losses/grad_norm"][:, 1].min() > 1e5
    assert (load()["agent"]["critic.bias" if is_atari(script) else "critic.4.bias"] < -3e-4).all()
    assert len(read_curves()["losses/mean_value"]) == 4


def test_shaped_rewards_are_learnt_from_and_the_score_stays_raw(script, train, monkeypatch):
    mine = import_edited(
        script, before(WRAPPERS, "    env = gym.wrappers.TransformReward(env, lambda _: -77.0)\n")
    )
    estimates = watch_gae(monkeypatch, mine)
    shaped = train(mine, learning_rate=0, **{} if is_atari(script) else {"norm_reward": False})
    raw = script.train(script.Args(**tiny(script, learning_rate=0, run_dir="raw")))
    assert (estimates[0][0][0] == -77).all()
    assert (
        shaped.episodic_returns == pytest.approx(raw.episodic_returns, abs=1e-4)
        and raw.episodic_returns
    )


def test_a_time_limit_added_among_the_wrappers_ends_episodes(vector_script):
    mine = import_edited(
        vector_script, before(WRAPPERS, "    env = gym.wrappers.TimeLimit(env, 3)\n")
    )
    assert set(mine.train(mine.Args(**tiny(mine))).episodic_lengths) == {3}


def test_a_setting_changed_during_a_run_takes_effect_and_is_not_saved(script, train):
    mine = import_edited(
        script, before(COLLECT, "            args.clip_coef = 1e-9 if step >= 32 else 1e9\n")
    )
    train(mine, learning_rate=1e-3)
    assert (read_curves()["losses/clipfrac"][:, 1] > 0.2).tolist() == [False, False, True, True]
    assert load()["settings"]["clip_coef"] == script.Args.clip_coef


def test_a_change_of_the_rates_flag_that_would_do_nothing_is_refused(script):
    mine = import_edited(script, before(COLLECT, "            args.learning_rate = 0.0123\n"))
    with pytest.raises(mine.RunError, match="read once"):
        train_tiny(mine)


def test_any_number_can_be_logged_under_any_tag(script):
    logs = "            logs['mine/reward'] = rollout.rewards.mean()\n"
    logs += "            logs.update(count=np.int64(3), top=batch.returns.max())\n"
    mine = import_edited(
        script, before(YIELD, logs), (LOSS, f"{LOSS}        'from_numpy': np.float32(2),\n")
    )
    train_tiny(mine, stop_at=32)
    assert mine.train(mine.Args(resume="run")).losses["from_numpy"] == 2
    assert [
        len(read_curves()[tag]) for tag in ("mine/reward", "count", "top", "losses/from_numpy")
    ] == [4] * 4


@pytest.mark.parametrize("by", ["hand", "scheduler"])
def test_a_rate_set_by_the_reader_is_used_charted_and_resumed(script, by):
    changes = [
        before(
            YIELD,
            "            for group in optimizer.param_groups:\n                group['lr'] /= 2\n",
        )
    ]
    if by == "scheduler":
        keep = "        kept['decay'] = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)\n"
        changes = [before(RESTORE, keep), before(YIELD, "            kept['decay'].step()\n")]
    mine, used = import_edited(script, *changes), []
    with register_optimizer_step_pre_hook(
        lambda optimizer, *_: used.append(optimizer.param_groups[0]["lr"])
    ):
        train_tiny(mine, anneal_lr=False, learning_rate=8e-4, stop_at=32)
        mine.train(mine.Args(resume="run"))
    assert (
        list(dict.fromkeys(used))
        == pytest.approx([8e-4, 4e-4, 2e-4, 1e-4])
        == read_curves()["charts/learning_rate"][:, 1]
    )


def test_a_second_network_and_its_optimizer_are_kept_across_a_resume(script):
    keep = """        kept["extra"] = extra = nn.Linear(1, 1)
        kept["extra_adam"] = torch.optim.Adam(extra.parameters(), 0.1)
        extra.bias.data.zero_()
"""
    use = """            extra.bias.sum().backward()
            kept["extra_adam"].step()
            extra.zero_grad()
"""
    mine = import_edited(script, before(RESTORE, keep), before(YIELD, use))
    train_tiny(mine, stop_at=32)
    mine.train(mine.Args(resume="run"))
    kept = load()["kept"]
    assert (
        kept["extra"]["bias"].item() == pytest.approx(-0.4)
        and kept["extra_adam"]["state"][1]["step"] == 4
    )
    assert "would lose the run's" in refusal(script, resume="run", total_timesteps=128)


def test_the_original_says_how_a_copys_run_differs_and_will_not_drop_its_setting(script):
    layer = (
        ("nn.ReLU(inplace=True)])", "nn.ELU()])") if is_atari(script) else ("nn.Tanh()", "nn.ELU()")
    )
    train_tiny(
        import_edited(script, layer, before("    exp_name: str", "    my_flag: int = 1\n")),
        stop_at=32,
    )
    output = succeed(script, evaluate="run", eval_episodes=1)
    assert "the network differs" in output and "ELU" in output
    assert "--my-flag would be lost" in refusal(script, resume="run")
    train_tiny(script, run_dir="unedited")
    assert "differs" not in succeed(script, evaluate="unedited", eval_episodes=1)


def test_the_printed_protocol_follows_the_wrappers(capsys):
    mine = import_edited(ppo_atari, ("    env = atari_wrappers.ClipRewardEnv(env)", ""))
    train_tiny(mine, total_timesteps=16)
    assert "EpisodicLifeEnv, ReshapeObservation" in capsys.readouterr().out


def test_the_native_backend_follows_the_frame_skip():
    mine = import_edited(ppo_atari, ("FRAME_SKIP = 4", "FRAME_SKIP = 2"))
    env = mine.make_env(mine.Args(env_backend="native"))
    env.reset(seed=0)
    first, second = env.step(0), env.step(0)
    assert second[4]["episode_frame_number"] - first[4]["episode_frame_number"] == 2


def test_the_native_backend_refuses_a_wrapper_that_changes_actions():
    wrapper = "    env = gym.wrappers.TransformAction(env, lambda action: 3 - action, None)\n"
    mine = import_edited(ppo_atari, before(WRAPPERS, wrapper))
    with pytest.raises(mine.RunError, match="does a wrapper change it"):
        train_tiny(mine, env_id="BreakoutNoFrameskip-v4", env_backend="native")
