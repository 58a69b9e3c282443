import re

import numpy as np
import pytest
from command_line import succeed
from helpers import tiny

import ppo_atari

REPORT = """
import psutil, tqdm
tqdm.tqdm.update = lambda *_, p=psutil.Process(): print('memory', p.memory_info().rss)
"""


@pytest.mark.slow
def test_memory_stays_flat_over_a_long_run(script):
    iterations = 400 if script is ppo_atari else 1000  # other tests run 4
    output = succeed(
        script, setup=REPORT, **tiny(script, total_timesteps=16 * iterations, checkpoint_every=320)
    )
    _, early, _, late = np.array_split(np.array(re.findall(r"memory (\d+)", output), int), 4)
    # Atari's heap settles in steps of a few weight copies. Keeping each batch would add 90 MB.
    assert late.max() - early.max() < (40e6 if script is ppo_atari else 1e6)
