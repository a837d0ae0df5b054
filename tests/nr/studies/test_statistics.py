"""The counting, the intervals and the search, on links whose error rates are known."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxphy import nr
from tests.stand_ins import replace_radio

KEY = jax.random.key(0)
PUSCH = nr.Pusch(nr.UeGroup(nr.Dmrs((2, 11)), 1), mcs=9)


@pytest.fixture
def link(monkeypatch):
    """A stand-in for the radio: `link.is_wrong(snr_db, block, attempt)` gives `[lane, ue]`."""

    def run(snr_db, lanes, cases, receiver):
        run.calls.append((snr_db, lanes))
        return run.is_wrong(snr_db, *lanes)

    run.calls = []
    replace_radio(monkeypatch, run)
    return run


def thresholds(spread, seed=0, centre=3.3):
    """Each block needs an SNR of its own, and 3 dB less for each retransmission."""
    needs = np.random.default_rng(seed).normal(centre, spread, 2**21)
    return lambda snr_db, block, attempt: (snr_db + 3 * attempt < needs[block])[:, None]


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_harq_counts_each_ues_first_success_in_the_order_of_the_blocks(link, batch_size):
    outcomes = np.random.default_rng(0).random((1000, 3, 2)) < [0.7, 0.5]
    link.is_wrong = lambda _, block, attempt: outcomes[block, attempt]
    pair = nr.Pusch(PUSCH.group.replace(ports=(0, 1), layers_per_ue=(1, 1)), 9)
    options = {"max_transmissions": 3, "batch_size": batch_size, "progress": False}
    begun = nr.simulate_bler(KEY, pair, "AWGN", [0], "auto", max_slots=33, **options)
    curves = nr.simulate_bler(
        KEY, pair, "AWGN", [0], "auto", num_errors=20, resume=begun, **options
    )

    failed = np.logical_and.accumulate(outcomes, axis=1)
    count = 1 + np.argmax(failed[:, 2].cumsum(axis=0).min(axis=1) == 20)
    after_one, after_two, left = failed[:count].sum(axis=0)
    assert (begun.num_slots.item(), curves.num_slots.item()) == (33, count)
    np.testing.assert_array_equal(curves.num_errors[0, 0], left)
    np.testing.assert_array_equal(curves.num_retransmissions[0, 0].T, [after_one, after_two])
    np.testing.assert_allclose(curves.first_bler[0, 0], after_one / count)
    sent = count + after_one + after_two
    np.testing.assert_allclose(curves.throughput[0, 0], (count - left) / sent)
    if batch_size == 1:  # Nothing is sent again once it is through.
        assert len(link.calls) == count + failed[:count, :2].any(axis=2).sum()


@pytest.mark.parametrize("shares", [(0.6, 0.3, 0.05, 0.05), (0.1, 0.8, 0.1, 0), (0.97, 0, 0, 0.03)])
def test_the_throughputs_interval_covers_it_and_is_not_wasteful(shares):
    """`shares` are right at the first, second and third attempt, and never."""
    counts = np.random.default_rng(1).multinomial(200, shares, 2000)
    failures = (200 - counts.cumsum(axis=1)[:, :3])[None, :, None]
    slots, truth = np.full((1, 2000), 200), sum(shares[:3]) / np.dot(shares, [1, 2, 3, 3])
    curves = nr.BlerCurves(("a",), np.arange(2000.0), slots, failures[..., 2], failures[..., :2])
    low, high = curves.throughput_interval()
    assert np.mean((low <= truth) & (truth <= high)) > 0.94
    assert np.mean(high - low) < 2.2 * 2 * 1.96 * curves.throughput.std()


def test_without_harq_the_throughputs_interval_is_the_binomial_one():
    errors = np.array([0, 3, 40]).reshape(1, 3, 1)
    curves = nr.BlerCurves(("a",), np.arange(3.0), np.full((1, 3), 40), errors)
    expected = [stats.binomtest(40 - count, 40).proportion_ci() for count in errors.ravel()]
    np.testing.assert_allclose(np.reshape(curves.throughput_interval(), (2, 3)).T, expected)


@pytest.mark.parametrize(("spread", "bler"), [(3, 0.1), (0.05, 0.1), (1, 1e-3), (2, 0.9)])
def test_a_search_covers_the_true_snr(link, spread, bler):
    truth, covered = 3.3 - spread * special.ndtri(bler), []
    for seed in range(20):
        link.is_wrong = thresholds(spread, seed)
        found = nr.find_snr(KEY, PUSCH, "AWGN", bler=bler, batch_size=8192, progress=False)
        assert found.snr_db - 0.2 <= found.low < found.snr_db < found.high <= found.snr_db + 0.2
        covered.append(found.low <= truth <= found.high)
    assert np.mean(covered) >= 0.85


def test_a_search_for_a_throughput_spends_its_slots_nearby_and_resumes(link):
    link.is_wrong, seen = thresholds(3, centre=21.7), []
    options = {"throughput": 0.7, "max_transmissions": 4, "precision_db": 0.1, "progress": False}
    found = nr.find_snr(KEY, PUSCH, "AWGN", batch_size=256, callback=seen.append, **options)

    snr_db = np.linspace(15, 30, 1501)
    failing = special.ndtr((21.7 - snr_db - 3 * np.arange(4)[:, None]) / 3)
    truth = np.interp(0.7, (1 - failing[3]) / (1 + failing[:3].sum(axis=0)), snr_db)
    assert found.low <= truth <= found.high <= found.low + 0.2
    slots = found.curves.num_slots[0]
    assert slots[abs(found.curves.snr_db - truth) < 1].sum() > 0.85 * slots.sum()

    link.calls.clear()
    again = nr.find_snr(KEY, PUSCH, "AWGN", resume=seen[-1], **options)
    assert abs(again.snr_db - found.snr_db) < 0.05
    assert sum(len(lanes.block) for _, lanes in link.calls) < 0.2 * slots.sum()


def test_a_search_says_when_there_is_no_answer(link):
    def search(**options):
        found = nr.find_snr(KEY, PUSCH, "AWGN", progress=False, **options)
        return found.low.item(), found.snr_db.item(), found.high.item()

    link.is_wrong = lambda _, block, attempt: (block % 4 == 0)[:, None]
    assert search(bler=0.01) == (np.inf,) * 3  # an error floor
    assert search(bler=0.9) == (-np.inf,) * 3
    link.is_wrong = thresholds(1)
    low, snr_db, high = search(bler=1e-5, max_slots=1000)
    assert 5 < low < 3.3 + 4.27
    assert np.isnan(snr_db)
    assert high == np.inf


@pytest.mark.parametrize("floor", [0.08, 0.12, 0.88, 0.92])
def test_a_floor_near_the_target_is_told_from_it(link, floor):
    """Above one half, it is a ceiling instead."""
    for seed in range(8):
        rare = np.random.default_rng(seed).random(2**16) < floor
        combine = np.logical_or if floor < 0.5 else np.logical_and
        link.is_wrong = lambda snr, block, _, x=rare, f=combine: f(x[block], snr < 5)[:, None]
        found = nr.find_snr(
            KEY, PUSCH, "AWGN", bler=round(floor, 1), batch_size=4096, progress=False
        )
        expected = {0.12: np.inf, 0.88: -np.inf}.get(floor, 5)
        assert found.snr_db.item() == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bler": 0.1, "num_errors": 5}, "no num_errors"),
        ({}, "give one target"),
        ({"bler": 0.1, "throughput": 0.7}, "give one target"),
        ({"throughput": 70}, "a fraction"),
        ({"bler": 0.1, "precision_db": 0}, "precision_db"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        nr.find_snr(KEY, PUSCH, "AWGN", **options)
