from itertools import product

import typer

from recipes.reproduce import METHODS, SETTINGS, commands
from sfbd.config.resolve import Machine, resolve
from sfbd.config.settings import gather, read_pair
from sfbd.data.pool import Pool
from sfbd_services.cli import app


def test_every_recipe_is_commands_that_parse_and_settings_that_resolve(dataset, tmp_path):
    group, pool = typer.main.get_command(app), Pool([dataset()])
    configs = set()
    for setting, method in product(SETTINGS, METHODS):
        corrupt, train, _ = (
            group.commands[name].make_context(name, words).params
            for name, *words in commands(setting, method, tmp_path, None)
        )
        assert list(map(str, train["datasets"])) == [str(corrupt["out"])]
        pairs = dict(item for pair in train["pairs"] for item in read_pair(pair).items())
        named = {key: train[key] for key in ("preset", "method", "gamma", "pretrain_steps")}
        config = resolve(gather(None, pairs, **named), pool, Machine(gpu=True), {})
        configs.add((setting, config))
    assert len(configs) == len(SETTINGS) * len(METHODS)
