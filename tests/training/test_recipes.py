import math
from itertools import product

import pytest
import typer

from recipes.reproduce import METHODS, SETTINGS, commands
from sfbd.config.settings import gather, read_pair
from sfbd.data.pool import Pool
from sfbd.training.optimizer import learning_rate_share
from sfbd.training.resolve import Machine, resolve
from sfbd_services.cli import app


@pytest.mark.parametrize("gpu", [False, True])
def test_every_recipe_is_commands_that_parse_and_settings_that_resolve(dataset, tmp_path, gpu):
    group, pool = typer.main.get_command(app), Pool([dataset()])
    for setting, method in product(SETTINGS, METHODS):
        corrupt, train, _ = (
            group.commands[name].make_context(name, words).params
            for name, *words in commands(setting, method, tmp_path, None)
        )
        assert list(map(str, train["datasets"])) == [str(corrupt["out"])]
        pairs = dict(item for pair in train["pairs"] for item in read_pair(pair).items())
        named = {key: train[key] for key in ("preset", "method", "gamma", "pretrain_steps")}
        config = resolve(gather(None, pairs, **named), pool, Machine(gpu=gpu), {})
        train, flow = config.train, config.flow
        assert (flow.ambient, train.jitter, config.privacy.limit) == (False, 0, 1)
        if method == "osfbd-adaptive":
            assert flow.gamma_initial == 0.001 < flow.gamma_ceiling
        assert (config.denoise.solver, config.denoise.boost) == ("heun-slope", 1)
        assert config.denoise.levels == SETTINGS[setting][3]
        if method == "sfbd":
            assert math.ceil((train.steps - train.pretrain_steps) / flow.round_steps) == 4
            assert learning_rate_share(train, train.steps // 2, flow.round_steps - 1) == 1
        else:
            assert flow.round_steps == 20
