"""Refusing a batch that cannot fit, before it is run."""

import contextlib
from pathlib import Path

import jax
from jax.sharding import Mesh

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_batch_fits(batch_size: int, num_bytes: int, mesh: Mesh | None) -> None:
    """`num_bytes` is the least that each device needs for its share of the batch."""
    device = mesh.local_devices[0] if mesh else jax.device_put(0).device
    limit = (device.memory_stats() or {}).get("bytes_limit") or _host_bytes()
    if num_bytes > limit:
        raise ValueError(
            f"batch_size {batch_size:,} needs at least {num_bytes / 2**30:,.1f} GiB, and the "
            f"device has {limit / 2**30:,.1f} GiB; pass a smaller one, or leave it out"
        )


def _host_bytes() -> int:
    import psutil

    total = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):  # Without a limit it is absent, or says "max".
        return min(total, int(_CONTAINER_LIMIT.read_bytes()))
    return total
