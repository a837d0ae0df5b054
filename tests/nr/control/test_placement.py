"""Sizes and places, on the host, against the vectors and a plain reading of the standard."""

from fractions import Fraction

import numpy as np
import pytest

from jaxphy import nr
from jaxphy.nr.control.placement import ACK, CSI1, CSI2, DATA
from jaxphy.nr.grid.resources import count_ones
from jaxphy.nr.slot.blocks import map_words, scheme_of
from jaxphy.nr.slot.pusch import form_of
from pallas_kernels.shared.resource_map import WordMap
from tests import vectors
from tests.nr.link import whole

GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 4)


@pytest.mark.parametrize("name", vectors.UPLINK_CASES)
def test_sizes_are_those_of_the_vectors(name):
    case, config, pusch = vectors.uplink_case(name)
    form, (block,) = form_of(pusch), pusch.blocks
    assert (form.orders, form.lengths) == ([config["modulation_order"]], [len(case["coded_bits"])])
    sizes = (block.size, block.num_coded_bits) if block else (0, 0)
    assert sizes == (config["tb_size"], config["num_coded_data_bits"])
    lengths = form.placement.words.num_coded_bits.tolist() if form.placement else [0, 0, 0]
    assert lengths == [config[f"num_coded_{part}_bits"] for part in whole.PARTS]


@pytest.mark.smoke
def test_every_element_is_where_the_standards_steps_put_it():
    rng = np.random.default_rng(0)
    for _ in range(150):
        pusch = whole.random_pusch(rng, 3, 12)
        form = form_of(pusch)
        for ue in range(len(pusch.mcs)) if form.placement else ():
            rate = Fraction(int(scheme_of(np, form.rows).rate[0, ue]), 2048)
            parts = whole.multiplexed(pusch, ue, form.orders[ue], rate)
            elements = whole.word_elements(pusch, ue)
            for kind, expected in zip((ACK, CSI1, CSI2, DATA), parts, strict=True):
                rank = np.arange(len(expected), dtype=np.int32)
                found, is_lost = form.placement.locate(0 * rank + ue, 0 * rank + kind, rank)
                assert [elements[i] for i in found] == expected
                assert is_lost.tolist() == [kind != ACK and x in parts[0] for x in expected]
            width, coded = form.placement.width[ue], form.placement.words.num_coded_bits
            counts = [*coded[3 * ue :][:3], form.lengths[ue] - form.leads[ue]]
            assert counts == [width * len(x) for x in parts]


def test_a_code_word_runs_through_all_pieces_and_around_the_ptrs():
    rng = np.random.default_rng(1)
    for _ in range(60):
        pusch = whole.random_pusch(rng, 0, 13)
        form = form_of(pusch)
        leaves = {"ports": pusch.group.ports, "rnti": pusch.rnti}
        rows = form.rows._replace(
            **{n: np.tile(x, (len(form.pieces), 1)) for n, x in leaves.items()}
        )
        maps = np.broadcast_arrays(*map_words(np, rows, 1)[0], rows.rnti)[:-1]
        for ue in range(len(pusch.mcs)):
            found, ptrs, first = {}, set(), 0
            for row, piece in enumerate(pusch.pieces):
                word = WordMap(*(x[row, ue] for x in maps))
                symbol, subcarrier = np.nonzero(nr.data_mask(piece))
                where = symbol, *np.divmod(subcarrier, 12)
                places = zip(symbol.tolist(), (first + subcarrier).tolist(), strict=True)
                index, is_ptrs = word.data_index(count_ones, *where), word.is_ptrs(*where)
                for element, own, is_taken in zip(places, index, is_ptrs, strict=True):
                    ptrs.add(element) if is_taken else found.update({own: element})
                first += 12 * piece.num_prb * (pusch.prb_mask is not None)
            assert ptrs == whole.ptrs_elements(pusch, ue)
            assert found == dict(enumerate(whole.word_elements(pusch, ue)))


def test_sizes_are_exact_where_their_products_outgrow_32_bits():
    group = nr.UeGroup(nr.Dmrs((2,)), 275, ports=range(4), layers_per_ue=(4,))
    for num_bits in range(1600, 1707, 7):
        uci = nr.Uci(num_bits, num_bits, beta_ack=126, beta_csi1=15.875)
        pusch = nr.Pusch(group, 27, mcs_table="qam256", uci=uci)
        usable = [(symbol, 0) for symbol in range(14) if symbol != 2] * 3300
        _, ack, _, csi1, _ = whole.control_counts(pusch, 0, usable, 8, None)
        assert form_of(pusch).placement.words.num_coded_bits.tolist() == [32 * ack, 32 * csi1, 0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nr.Uci(1707), "num_ack_bits"),
        (lambda: nr.Uci(num_csi2_bits=4), "needs part 1"),
        (lambda: nr.Uci(1, beta_ack=1.3), "beta_ack must be a multiple of 1/8"),
        (lambda: nr.Uci(1, alpha=0.7), "alpha must be"),
        (lambda: nr.Pusch(GROUP, 5, uci={"num_ack_bits": 1}), r"nr\.Uci"),
        (lambda: nr.Pusch(GROUP, 5, uci=nr.Uci(1500)), "UE 0: num_ack_bits=1500 do not fit"),
        (lambda: nr.Pusch(GROUP, 5, uci=nr.Uci(5, 200)), "no room for data"),
        (lambda: nr.Pusch(GROUP, 5, uci=nr.Uci(2), has_data=False), "needs a CSI report"),
        (lambda: nr.Pusch(GROUP, 5, has_data=False), "needs a CSI report"),
    ],
)
def test_control_information_that_cannot_be_sent_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
