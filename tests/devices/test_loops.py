"""Sweeps and training on four devices give what they give on one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jaxphy import nr
from tests.devices.calls import GROUP, channel

KEY = jax.random.key(0)


def example(key):
    return nr.simulate_slot(key, GROUP, channel(), num_antennas=1, snr_db=5.0)


def train(mesh, data=example, **options):
    model = nr.LearnedFilters(nr.design_filters())
    options = {"num_steps": 4, "optimizer": optax.sgd(1e-3), "progress": False} | options
    return model, nr.train_filters(KEY, model, data, GROUP, mesh=mesh, **options)


@functools.cache
def sweep(mesh):
    pusch = nr.Pusch(GROUP.replace(num_prb=1), mcs=8)
    limits = {"num_errors": 9, "max_slots": 30, "batch_size": 7}  # Neither divides by 4.
    return nr.simulate_bler(
        KEY, pusch, channel(), [-20, 2, 30], "mmse", mesh=mesh, progress=False, **limits
    )


@pytest.mark.slow
def test_a_sweep_counts_the_same_errors_in_the_same_slots(any_mesh):
    alone, shared = sweep(None), sweep(any_mesh)
    assert alone.num_slots[0, 0] == 9 < alone.num_slots[0, 1]
    assert alone.num_errors[0, 1] > 0 == alone.num_errors[0, 2]
    np.testing.assert_array_equal(shared.num_slots, alone.num_slots)
    np.testing.assert_array_equal(shared.num_errors, alone.num_errors)


@pytest.mark.slow
@pytest.mark.parametrize("stored", [False, True], ids=["simulated", "stored"])
def test_training_takes_the_same_steps(mesh, stored):
    data = example(jax.random.split(KEY, 12)) if stored else example
    (alone, expected), (shared, losses) = train(None, data), train(mesh, data)
    np.testing.assert_allclose(losses, expected, atol=1e-3)
    parameters = [jax.tree.leaves(nnx.state(model, nnx.Param)) for model in (shared, alone)]
    for one, other in zip(*parameters, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)
        assert not one.committed


def test_a_loss_of_ones_own_is_averaged_over_the_devices(any_mesh):
    class Level(nnx.Module):
        def __init__(self):
            self.value = nnx.Param(jnp.float32(0))

    def loss(model, batch):
        return jnp.mean((model.value[...] - batch) ** 2)

    model, data = Level(), np.arange(8, dtype=np.float32)
    options = {"optimizer": optax.sgd(0.25), "loss": loss, "progress": False}
    losses = nr.train_filters(KEY, model, data, num_steps=1, mesh=any_mesh, **options)
    assert (losses.tolist(), model.value[...]) == ([17.5], 1.75)


@pytest.mark.smoke
def test_batch_statistics_are_averaged_and_the_default_batch_fits_three_devices(on_cpu):
    mesh = jax.make_mesh((3,), ("device",), devices=jax.devices("cpu")[:3])
    model, data = nnx.BatchNorm(1, momentum=0.5, rngs=nnx.Rngs(0)), np.float32(range(9))[:, None]
    options = {"optimizer": optax.sgd(0.0), "loss": lambda m, x: m(x).sum(), "progress": False}
    with jax.numpy_rank_promotion("allow"):
        nr.train_filters(KEY, model, data, num_steps=1, mesh=mesh, **options)
    assert model.mean[...].tolist() == [2]  # half way from 0 to 4


def test_mistakes_are_named(mesh):
    pair = (np.ones((6, 1, 14, 48)), np.ones((6, 1, 2, 14, 48)))
    with pytest.raises(ValueError, match="all 6 examples make one batch"):
        train(mesh, pair)
    with pytest.raises(ValueError, match="pass that as mesh="):
        train(None, jax.device_put(pair, jax.NamedSharding(mesh, jax.P())))
    with pytest.raises(ValueError, match="batch of 6 examples cannot be shared by 4 devices"):
        train(mesh, batch_size=6)
    for call in (train, sweep):
        with pytest.raises(ValueError, match="mesh must be a Mesh, got int"):
            call(4)
