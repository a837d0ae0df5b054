"""The design pass for a lone group."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.design.layer import (
    Constants,
    Designs,
    Job,
    Scratch,
    design_layer,
)
from pallas_kernels.channel_estimation.pilots import read_layer
from pallas_kernels.channel_estimation.plan import Plan, Slot
from pallas_kernels.shared.delay_profile import pick_snapshots, windows_of
from pallas_kernels.shared.transforms import Shape


def design_filters(plan: Plan, batch: Shape, slot: Slot) -> Designs:
    num_sizes = 2 if plan.prg_size and plan.num_prb % plan.prg_size else 1

    def design_block(block: Array, slot: Slot, constants: Constants, *refs: Any) -> None:
        sizes = plan.num_prb, plan.prg_size or 0, len(plan.positions)
        num_prb, prg_size, num_positions = (lanes.spread(jnp.int32(size)) for size in sizes)
        windows = windows_of(lanes.divide, num_prb, prg_size)
        lane, number = lanes.lane_index(), lanes.spread(block)
        snapshot = pick_snapshots(lanes.divide, lane, windows, plan.num_antennas, num_positions)
        job = Job(number, read_layer(plan, slot, number), windows, snapshot, num_sizes, plan.gain)
        design_layer(plan, slot, job, constants, Designs(*refs[:3]), Scratch(*refs[3:]))

    return Designs(
        *launch.run(
            design_block,
            [slot, Constants.of(plan, batch)],
            Designs.buffers(plan.num_layers, num_sizes),
            batch=batch,
            num_blocks=plan.num_layers,
            shared=Scratch.buffers(),
            approximate=True,
            name="design_filters",
        )
    )
