"""The training loop: what it learns on channels, and how it behaves on a toy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from benchmarks import gradients, learning, workloads
from jaxphy import nr
from tests import reference

KEY = jax.random.key(0)
GROUP = nr.UeGroup(nr.Dmrs((2,)), 2, ports=(0,), n_id=41)
NOISE_VAR = 0.1
POINTS = np.linspace(1, 3, 40, dtype=np.float32)


class Level(nnx.Module):
    def __init__(self):
        self.value = nnx.Param(jnp.float32(0))


def distance(model, batch):
    return jnp.mean((batch - model.value[...]) ** 2)


def train_level(model, key=KEY, data=POINTS, **options):
    defaults = {"loss": distance, "num_steps": 20, "progress": False}
    return nr.train_filters(key, model, data, **defaults | options)


def slots_on_paths(delays, count):
    """One antenna's grids and channels, for equal Rayleigh paths."""
    paths = np.exp(-2j * np.pi * 30e3 * np.outer(delays, np.arange(24))) / len(delays) ** 0.5
    h = (reference.noise((count, 1, len(delays)), 1) @ paths).astype(np.complex64)
    grids = NOISE_VAR**0.5 * reference.noise((count, 1, 14, 24), 2)
    places, values = reference.sent_pilots(GROUP, 0, 2)
    grids[:, :, 2, places] += 2**0.5 * values * h[..., places]
    return grids, h[:, :, None, None]


@pytest.mark.smoke
def test_training_finds_the_least_squares_filter_and_leaves_the_rest(filters):
    grids, h = slots_on_paths(np.float32([0, 0.4e-6, 3e-6]), 512)
    rotations = reference.design()
    pilots = reference.least_squares(grids[:, 0], GROUP)[:, 0, 0] * rotations["shift_seq"][:12]
    wanted = h[:, 0, 0, 0] / rotations["unshift_seq"][1:25]
    parts = [np.concatenate([x.real, x.imag]) for x in (pilots, wanted)]
    best_db = reference.error_db(pilots @ np.linalg.lstsq(*parts)[0], wanted)

    model = nr.LearnedFilters()
    history = nr.train_filters(KEY, model, (grids, h), GROUP, delay="fixed", batch_size=64)
    trained = np.asarray(model.filters.w_freq_small)
    assert reference.error_db(pilots @ trained[1:25, :12, 1].T, wanted) < best_db + 0.1
    assert history[0] > best_db + 3

    used = np.zeros(trained.shape, bool)
    used[1:25, :12, 1] = True
    np.testing.assert_array_equal(trained != filters.w_freq_small, used)
    np.testing.assert_array_equal(model.filters.w_freq, filters.w_freq)
    np.testing.assert_array_equal(model.filters.shift_seq, filters.shift_seq)


@pytest.mark.slow
def test_a_design_finds_the_channels_width_centre_and_noise():
    data, model = slots_on_paths(np.linspace(0.5e-6, 4.5e-6, 40), 2048), nr.LearnedDesign()
    nr.train_filters(KEY, model, data, GROUP, delay="fixed", batch_size=64, num_steps=1000)
    assert model.settings["delay_width"] == pytest.approx(4e-6, rel=0.15)
    assert model.settings["delay_center"] == pytest.approx(2.5e-6, rel=0.1)
    assert model.settings["noise_var"] == pytest.approx(NOISE_VAR, rel=0.3)


def test_each_step_is_the_optimizers():
    model = Level()
    history = train_level(model, optimizer=optax.sgd(0.25), num_steps=3, batch_size=40)
    # Each step halves the distance to the mean, 2.
    np.testing.assert_allclose(history, POINTS.var() + np.array([4, 1, 0.25]), rtol=1e-5)
    assert model.value[...] == pytest.approx(1.75)


def test_the_key_decides_the_result():
    first, again, other = (train_level(Level(), jax.random.key(seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_an_nnx_optimizer_carries_on_exactly():
    whole, model = train_level(Level(), optimizer=optax.adam(0.1)), Level()
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    halves = [train_level(model, optimizer=optimizer, num_steps=10) for _ in range(2)]
    np.testing.assert_array_equal(np.concatenate(halves), whole)


def test_the_step_is_traced_once():
    traces = []
    train_level(Level(), loss=lambda *arguments: traces.append(None) or distance(*arguments))
    assert len(traces) == 1


@pytest.mark.parametrize("progress", [True, False])
def test_progress_goes_to_standard_error(capsys, progress):
    train_level(Level(), progress=progress)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "20/20" in printed.err if progress else printed.err == ""


@pytest.mark.parametrize("num_steps", [1, 20])
def test_divergence_leaves_the_model_as_it_was(num_steps):
    model = Level()
    with pytest.raises(FloatingPointError, match="lower the learning rate"):
        train_level(model, optimizer=optax.sgd(1e30), num_steps=num_steps)
    assert model.value[...] == 0


def test_getting_worse_is_reported():
    with pytest.warns(RuntimeWarning, match="raised the first batch's loss"):
        train_level(Level(), optimizer=optax.sgd(1.1), num_steps=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": 0}, "must be a random key"),
        ({"key": jax.random.split(KEY)}, "a single key"),
        ({"model": None}, "wrap filters in nr.LearnedFilters"),
        ({"num_steps": 0}, "num_steps must be in"),
        ({"batch_size": 2.5}, "batch_size must be an integer"),
        ({"optimizer": "adam"}, "try optax.adam"),
        ({"loss": "mse"}, "loss must be a function"),
        ({"delay": "auto"}, "delay must be one of"),
        ({"loss": None, "group": nr.stack_groups([GROUP] * 2)}, "must be one group"),
    ],
)
def test_a_wrong_argument_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        train_level(**{"model": Level()} | options)


@pytest.mark.slow
@pytest.mark.parametrize(("snr_db", "gain_db"), [(5, 2), (20, 12)])
@pytest.mark.optimized
def test_trained_filters_beat_cuphys_on_unseen_tdl_c(snr_db, gain_db):
    group = learning.GROUP.replace(ports=(0,))
    model, channel = nr.LearnedFilters(), nr.TdlChannel("TDL-C", 300e-9)
    nr.train_filters(
        KEY, model, lambda k: nr.simulate_slot(k, group, channel, snr_db=snr_db), group
    )

    slots = nr.simulate_slot(jax.random.split(jax.random.key(1), 64), group, channel, snr_db=snr_db)
    grids, truth = np.asarray(slots.rx_grid), np.asarray(slots.h)[..., [2, 11], :]
    trained = reference.design() | {"w_freq": np.asarray(model.filters.w_freq)}
    before, after = (
        reference.error_db([reference.estimate(x, group, tables=tables) for x in grids], truth)
        for tables in (None, trained)
    )
    assert before - after > gain_db


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:training raised")
def test_the_learning_benchmark_refuses_too_small_a_gain(monkeypatch):
    monkeypatch.setattr(learning, "NUM_SLOTS", 4)
    monkeypatch.setattr(learning, "NUM_STEPS", 2)
    monkeypatch.setattr(learning, "GROUP", GROUP)
    with pytest.raises(SystemExit, match=r"wrong result: .* dB at 20 dB"):
        list(learning.rows(20))


@pytest.mark.slow
def test_the_gradient_benchmark_gives_a_row_and_refuses_a_wrong_result(monkeypatch):
    monkeypatch.setattr(gradients.timing, "num_input_sets", lambda _: 2)
    row = gradients.row(workloads.Workload(4, 2, 2, workloads.TWO_SINGLE, 2), "fixed")
    assert row[:6] == [4, 2, 2, "2 single", 2, "fixed"]
    with pytest.raises(SystemExit, match="wrong result"):
        gradients.check_gradient(jnp.full(3, 1.01), jnp.ones(3))


def test_a_channel_as_data_gives_its_slots_at_the_filters_spacing():
    def loss(model, slots):
        """How far a delay turns the phase from one subcarrier to the next, and the SNR."""
        turn = jnp.angle(slots.h[..., 1] / slots.h[..., 0]).mean()
        return turn + slots.noise_var.mean()

    model = nr.LearnedFilters(nr.design_filters(15e3))
    late = nr.UeChannel("AWGN", timing_offset=1e-6)
    history = train_level(model, data=[late], group=GROUP, loss=loss, num_steps=1)
    assert history[0] == pytest.approx(-2 * np.pi * 15e3 * 1e-6 + 0.01, rel=1e-4)


@pytest.mark.slow
def test_a_channel_trains_as_a_function_that_simulates_it_does():
    channel = nr.TdlChannel(nr.DelayProfile([0, 2e-6], [0, 0]))
    direct, wrapped = (
        nr.train_filters(KEY, nr.LearnedFilters(), data, GROUP, delay="fixed", num_steps=20)
        for data in (channel, lambda key: nr.simulate_slot(key, GROUP, channel))
    )
    np.testing.assert_allclose(direct, wrapped, atol=0.02)
    assert direct[-1] < direct[0] - 3


@pytest.mark.parametrize(
    ("data", "group", "message"),
    [
        ("AWGN", None, "a channel as data needs a group"),
        (lambda key, link: None, None, "a channel as data needs a group"),
        (nr.AwgnChannel(), None, "a channel as data needs a group"),
        ("slots.npz", GROUP, "channel must be .* got 'slots.npz'"),
        (("AWGN", "TDLA30-10"), GROUP, "lists 2 channels for 1 UEs"),
    ],
)
def test_a_channel_that_cannot_be_simulated_is_refused(data, group, message):
    with pytest.raises(ValueError, match=message):
        nr.train_filters(KEY, nr.LearnedFilters(), data, group)
