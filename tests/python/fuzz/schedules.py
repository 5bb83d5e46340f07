"""Random schedules. Tuning may pick any that can be built, so every one must give the right answer."""

import random

from tilewright import _core

FORMS = ["pack_right", "pack_left", "dot_products", "plain", "scaled_rows"]
BLOCKS = [1, 2, 3, 4, 6, 8, 16, 24, 64, 4096]


def scrambled(setting, order, forms, rng):
    return _core.Setting(
        blocks=[rng.choice([size, *BLOCKS]) for size in setting.blocks],
        parallel=[axis for axis in range(6) if rng.random() < 0.5],
        order=rng.sample(order, len(order)),
        forms=[rng.choice([form, *forms]) for form in setting.forms],
        split=rng.choice([setting.split, setting.split, -1, 0, 1]),
        tasks_per_worker=rng.choice([1, 3, 8]),
    )


def use_random_schedules(bound, seed, forms=FORMS, attempts=4):
    """Gives how many groups took one."""
    rng = random.Random(seed)
    present, orders = {}, {}
    for proposal in bound.propose({}):
        present[proposal.key] = proposal.present
        orders[proposal.key] = proposal.setting.order or orders.get(proposal.key, [])
    built = {}
    for _ in range(attempts):
        if len(built) == len(present):
            break
        settings = {key: scrambled(each, orders[key], forms, rng) for key, each in present.items()} | built
        bound.program.set_tunings([({}, settings)])
        built = {group.key: settings[group.key] for group in bound.plan().groups if group.tuned}
    return len(built)
