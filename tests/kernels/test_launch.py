import types

import jax
import numpy as np
import pytest

from pallas_kernels import gpus, launch
from pallas_kernels.shared.transforms import batchable


def test_a_device_is_described_from_its_attributes():
    device = types.SimpleNamespace(device_kind="A100", compute_capability="8.0", core_count=108)
    device.shared_memory_per_block_optin = 163 * 1024
    assert gpus.describe(device) == gpus.Gpu("A100", (8, 0), 108, 163 * 1024)


@pytest.mark.parametrize(
    ("registers", "shared_kib", "per_multiprocessor"),
    [(128, 0, 4), (255, 0, 2), (32, 0, 12), (32, 56, 4), (32, 57, 3), (32, 227, 1)],
)
def test_registers_and_shared_memory_limit_residency(registers, shared_kib, per_multiprocessor):
    assert gpus.H100.resident_blocks(registers, 1024 * shared_kib) == 132 * per_multiprocessor


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("capabilities", "default", "reason"),
    [
        ([(8, 9), (8, 9)], None, None),
        ([(9, 0)], "cpu", None),
        ([(7, 5)], None, "the card has 7.5"),
        ([(13, 0)], None, "the card has 13.0"),
        ([(9, 0), (8, 0)], None, "for compute capability 9.0, and the card has 8.0"),
        ([(8, 0)], "cpu", "for compute capability 9.0, and the card has 8.0"),
    ],
)
def test_kernels_are_built_only_for_the_right_card(monkeypatch, capabilities, default, reason):
    cards = [gpus.Gpu("card", capability, 40, 99 * 1024) for capability in capabilities]
    monkeypatch.setattr(gpus, "visible_gpus", lambda: cards)
    with jax.default_device(default):
        obstacle = gpus.obstacle()
    assert reason in obstacle if reason else obstacle is None


def test_too_much_shared_memory_is_refused():
    with pytest.raises(NotImplementedError, match="needs 233472 bytes"):
        gpus.H100.resident_blocks(32, 228 * 1024)


@pytest.mark.parametrize(("num_warps", "share"), [(400, 12), (399, 6), (150, 4), (10, 1)])
def test_work_is_shared_out_until_the_device_is_full(num_warps, share):
    assert gpus.share_per_warp(12, num_warps, wanted_blocks=100) == share


def test_each_block_sees_its_own_batch_entry(run_kernel):
    from pallas_kernels import lanes

    def body(block, row, offset, out):
        index = 128 * block + lanes.lane_index()
        lanes.scatter(out, index, lanes.gather(row, index) + lanes.gather(offset, 0))

    def add(batch, row, offset):
        result = jax.ShapeDtypeStruct((256,), np.int32)
        return launch.run(body, [row, offset], [result], batch=batch, num_blocks=2, name="add")[0]

    rows, offsets = np.arange(768, dtype=np.int32).reshape(3, 256), np.int32([1000, 5000])
    nested = jax.vmap(jax.vmap(batchable(add), (0, None)), (None, 0))
    np.testing.assert_array_equal(run_kernel(nested, rows, offsets), rows + offsets[:, None, None])


@pytest.mark.kernel
def test_a_kernel_is_traced_once_for_cuda_and_never_for_a_cpu():
    from pallas_kernels import lanes

    traces = []

    def body(_, row, out):
        traces.append(row.shape)
        lanes.scatter(out, lanes.lane_index(), lanes.gather(row, lanes.lane_index()))

    def start(batch, row):
        result = jax.ShapeDtypeStruct((128,), np.int32)
        return launch.run(body, [row], [result], batch=batch, num_blocks=1, name="copy")[0]

    @jax.jit
    @jax.vmap
    @jax.vmap
    def copy(row):
        return jax.lax.platform_dependent(row, cuda=batchable(start), default=abs)

    rows = np.zeros((2, 3, 128), np.int32)
    with jax.checking_leaks():
        programs = [jax.jit(f).trace(rows) for f in (lambda x: copy(x) + 1, lambda x: -copy(x))]
    programs[0].lower(lowering_platforms=("cpu",))
    assert traces == []
    for program in programs:
        assert "mosaic_gpu" in program.lower(lowering_platforms=("cuda",)).as_text()
    assert traces == [(128,)]
