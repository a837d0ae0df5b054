"""The design pass for a schedule. Every row has a block for each layer that it may have."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.design.layer import (
    Constants,
    Designs,
    Job,
    Scratch,
    design_layer,
)
from pallas_kernels.channel_estimation.scheduled.rows import (
    Capacity,
    ScheduledSlot,
    prg_size_of,
    read_group,
    read_layer,
    unboost,
)
from pallas_kernels.shared.delay_profile import pick_snapshots, windows_of
from pallas_kernels.shared.transforms import Shape


def design_schedule(capacity: Capacity, batch: Shape, slot: ScheduledSlot) -> Designs:
    """Layer `i` of row `r` is number `r * max_layers + i`. Those not in use are not written."""
    plan = capacity.plan

    def design_block(block: Array, slot: ScheduledSlot, constants: Constants, *refs: Any) -> None:
        number = lanes.spread(block)
        row_index, layer_index = launch.unravel(number, (-1, plan.num_layers))
        group = read_group(capacity, slot, row_index)

        def design() -> None:
            row, lane = group.row, lanes.lane_index()
            windows = windows_of(lanes.divide, row.num_prb, prg_size_of(row))
            snapshot = pick_snapshots(
                lanes.divide, lane, windows, plan.num_antennas, row.num_positions
            )
            snapshot = snapshot._replace(antenna=row.cell * plan.num_antennas + snapshot.antenna)
            positions = lanes.unstack(lanes.iota((capacity.limits.max_positions,)))
            at_each = [read_layer(capacity, slot, group, layer_index, at) for at in positions]
            layer = at_each[0]._replace(positions=tuple(at.positions[0] for at in at_each))
            num_sizes = 1 + jnp.minimum(jnp.max(windows.rest), 1)
            job = Job(number, layer, windows, snapshot, num_sizes, unboost(plan, row))
            design_layer(plan, slot, job, constants, Designs(*refs[:3]), Scratch(*refs[3:]))

        in_use = lanes.choose(group.placed & (layer_index < group.row.num_layers), 1, 0)
        lax.cond(jnp.max(in_use) > 0, design, lambda: None)

    num_layers = capacity.num_rows * plan.num_layers
    return Designs(
        *launch.run(
            design_block,
            [slot, Constants.of(plan, batch)],
            Designs.buffers(num_layers, num_sizes=2),
            batch=batch,
            num_blocks=num_layers,
            shared=Scratch.buffers(),
            approximate=True,
            name="design_schedule",
        )
    )
