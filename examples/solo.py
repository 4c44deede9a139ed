"""Train with the library alone, in one process: python examples/solo.py DATASET OUT.png [STEPS]

It runs the services' loop, `online_sfbd`. To try an idea, change what a row trains on in
`sfbd/training/mixture.py`, or how the cache is renewed in `sfbd/training/solo.py`.
"""

import sys

from sfbd.data.dataset import open_dataset
from sfbd.data.pool import Pool
from sfbd.device import pick_device
from sfbd.output.pictures import grid
from sfbd.training.resolve import Machine, resolve
from sfbd.training.solo import train_solo

dataset, picture, *steps = sys.argv[1:]
pool, device = Pool([open_dataset(dataset)]), pick_device()
asked = {"train.steps": int(steps[0])} if steps else {}
config = resolve(asked, pool, Machine.of(device, ranks=1, own_workers=True), start={})
model = train_solo(config, pool, device)
grid(model.sample(64).transpose(0, 3, 1, 2), 8, 2).save(picture)
