"""The products that the adaptive estimator is made of, against NumPy in float64."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxphy.nr.adaptive.factored import Factored, add_up
from jaxphy.nr.adaptive.products import times_real
from jaxphy.nr.adaptive.spreading import despread, send
from jaxphy.nr.adaptive.waves import EVERY_SUBCARRIER, Waves
from jaxphy.nr.grid.dmrs import COMBS
from tests.reference import error_db

CENTRE = 4.5
# Comb, PRBs, rows and taps. Between them, every kernel's last piece is cut short.
SIZES = [
    pytest.param(COMBS[1], 1, 1, 40, id="one PRB"),
    pytest.param(COMBS[2], 7, 35, 88, id="type 2", marks=pytest.mark.thorough),
    pytest.param(COMBS[1], 275, 9, 128, id="widest", marks=pytest.mark.thorough),
    pytest.param(EVERY_SUBCARRIER, 2, 265, 48, id="many rows", marks=pytest.mark.thorough),
]


def gaussian(*shape):
    return np.complex64(np.random.default_rng(shape).normal(size=(*shape, 2)) @ [1, 1j])


def some_delays(num_taps):
    return np.random.default_rng(0).uniform(-0.12, 0.37, (2, num_taps)).astype(np.float32)


def responses(comb, num_prb, delays):
    return np.exp(-2j * np.pi * (delays[..., None] * (comb.subcarriers(num_prb) - CENTRE)))


@pytest.mark.parametrize(("comb", "num_prb", "num_rows", "num_taps"), SIZES)
def test_taps_add_up_to_their_waves(run, comb, num_prb, num_rows, num_taps):
    def add(delays, gains):
        return Waves.of(run.implementation, comb, num_prb, delays, CENTRE).add_up(gains)

    delays, gains = some_delays(num_taps), gaussian(2, num_rows, num_taps)
    assert error_db(run(add, delays, gains), gains @ responses(comb, num_prb, delays)) < -90


@pytest.mark.parametrize(("comb", "num_prb", "num_rows", "num_taps"), SIZES)
def test_values_are_matched_with_each_wave_and_its_slope(run, comb, num_prb, num_rows, num_taps):
    def match(delays, values):
        waves = Waves.of(run.implementation, comb, num_prb, delays, CENTRE)
        return waves.match(values), waves.match_with_slope(values)

    delays, values = some_delays(num_taps), gaussian(2, num_rows, comb.pilots_per_prb * num_prb)
    conjugates = responses(comb, num_prb, delays).conj().mT
    alone, both = run(match, delays, values)
    assert error_db(alone, values @ conjugates) < -90
    assert error_db(both[:, 0], values @ conjugates) < -90
    turned = values * 2j * np.pi * (comb.subcarriers(num_prb) - CENTRE)
    assert error_db(both[:, 1], turned @ conjugates) < -90


def test_a_sum_replaces_an_earlier_one_from_where_each_entry_says(run):
    delays, gains, old = some_delays(8), gaussian(2, 3, 8), gaussian(2, 3, 36)
    firsts = np.int32([0, 6, 24, 36])

    def add(first):
        waves = Waves.of(run.implementation, EVERY_SUBCARRIER, 3, delays, CENTRE)
        return waves.add_up(gains, (old, first))

    new = gains @ responses(EVERY_SUBCARRIER, 3, delays)
    expected = np.where(np.arange(36) >= firsts[:, None, None, None], new, old)
    assert error_db(run(jax.vmap(add), firsts), expected) < -90


@pytest.mark.parametrize(("num_matrices", "num_rows", "size"), [(1, 1, 40), (2, 19, 128)])
def test_products_with_a_real_matrix_keep_every_digit(run, num_matrices, num_rows, size):
    taps, matrices = gaussian(2, 2, num_rows, size), gaussian(2, num_matrices, size, size).real
    found = run(times_real, taps, matrices, implementation=run.implementation)
    assert error_db(found, taps @ matrices.astype(float)) < -125


def test_layers_add_up_in_their_cdm_groups_and_are_despread_from_them(run):
    """Two UEs of two seats, of which one is empty; 4 symbols, 3 modes, 5 antennas and 2 blocks."""
    groups, taken = np.int32([[0, 2], [2, 1]]), np.array([[True, True], [True, False]])
    sent = gaussian(2, 4, 2, 2, 18) * taken[:, None, :, None, None]
    timing, modes = gaussian(2, 4, 3, 2), gaussian(2, 3, 2, 5, 2, 18)
    received, weights = gaussian(3, 4, 5, 2, 18), gaussian(18).real

    def both(modes, received):
        seats = SimpleNamespace(cdm_group=groups, taken=taken)
        seen = SimpleNamespace(
            implementation=run.implementation, seats=seats, sent=sent, heard=received
        )
        return send(seen, timing, modes), despread(seen, timing, received, weights)

    matrix = np.einsum("ulg,usml,uslbp->gsbpuml", np.eye(3)[groups], timing, sent)
    heard, apart = run(both, modes, received)
    assert error_db(heard, np.einsum("gsbpuml,umlabp->gsabp", matrix, modes)) < -125
    expected = np.einsum("gsbpuml,gsabp->umlabp", matrix.conj(), received * weights)
    assert error_db(apart, expected) < -125


def test_estimates_are_written_out_from_their_own_rows(run):
    width, parts, expected = 264, [], 0
    for num_terms, room in ((2, 288), (3, width)):
        terms, weights = gaussian(6 * num_terms, room), gaussian(3, 2, 14, num_terms)
        rows = np.random.default_rng(0).permutation(len(terms)).reshape(3, 2, -1).astype(np.int32)
        parts.append(Factored(terms, rows, weights, np.zeros((2, 1, width), np.float32), 0.0, 0.0))
        expected += weights.astype(complex) @ terms[rows, :width]
    assert error_db(run(lambda parts: add_up(run.implementation, parts), parts), expected) < -125
