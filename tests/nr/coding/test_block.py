import itertools

import numpy as np
import pytest

from jaxphy import nr
from tests import vectors

TABLES = {("qam64", False): 29, ("qam256", False): 28, ("qam64LowSE", False): 29}
TABLES |= {("qam64", True): 28, ("qam256", True): 28, ("qam64LowSE", True): 28}


@pytest.mark.parametrize(("table", "precoded"), TABLES)
@pytest.mark.slow
def test_every_mcs_at_every_width_has_py3gpps_size_and_fits_its_code(table, precoded):
    with np.load(vectors.ROOT / "tests/data/py3gpp/sizes.npz") as file:
        sizes = 8 * file["size_steps"].astype(int).cumsum(axis=-1)
        expected = dict(zip(map(tuple, file["schemes"]), sizes, strict=True))
    layers = (1,) if precoded else (1, 4)
    for mcs, num_layers, num_prb in itertools.product(
        range(TABLES[table, precoded]), layers, range(1, 276)
    ):
        block = nr.TransportBlock.from_mcs(
            mcs, num_prb, num_layers=num_layers, mcs_table=table, transform_precoding=precoded
        )
        theirs = expected[block.modulation_order, 1024 * block.code_rate][
            num_layers - 1, num_prb - 1
        ]
        if block.size != theirs:
            # py3gpp rounds a tie to even, and TS 38.214 §5.1.3.2 upwards.
            wanted = block.num_coded_bits * block.code_rate - 24
            assert wanted / 2 ** (int(np.log2(wanted)) - 5) % 2 == 0.5
            assert theirs < block.size < 1.04 * theirs
        assert sum(block.code_block_lengths) == block.num_coded_bits
        assert 0 <= block.num_filler_bits < 8 * block.lifting_size


def test_a_tie_rounds_up_and_overhead_shrinks_only_the_size():
    assert nr.TransportBlock.from_mcs(11, 112, num_layers=4).size == 96264
    with_overhead = nr.TransportBlock.from_mcs(9, 20, elements_per_prb=156, overhead=12)
    assert with_overhead.size == nr.TransportBlock.from_mcs(9, 20).size
    assert with_overhead.num_coded_bits == 20 * 156 * 2


def test_transform_precoding_has_tables_of_its_own():
    rates = [
        nr.TransportBlock.from_mcs(17, 1, transform_precoding=x).code_rate for x in (False, True)
    ]
    assert rates == [438 / 1024, 466 / 1024]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"size": 0}, "size must be in"),
        ({"size": 8425, "code_rate": 0.9}, "take 8424"),
        ({"num_coded_bits": 167}, "multiple of"),
        ({"modulation_order": 16}, "counts bits"),
        ({"code_rate": 449}, "449 / 1024"),
        ({"lbrm_size": 64}, "largest block, must be in 72"),
        ({"num_layers": 5}, "num_layers must be in 1..4"),
    ],
)
def test_impossible_blocks_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        nr.TransportBlock(72, 168, 2, 449 / 1024).replace(**changes)


def test_a_retransmission_never_takes_its_base_graph_from_the_new_mcs():
    # TS 38.212 §6.2.2: a rate of 567/1024 gave this size graph 1, and 193/1024 would give graph 2.
    with pytest.raises(ValueError, match="needs the base_graph"):
        nr.TransportBlock.from_mcs(2, 100, size=11528)
    assert nr.TransportBlock.from_mcs(2, 100, size=11528, base_graph=1).base_graph == 1


def test_a_reserved_mcs_is_refused():
    with pytest.raises(ValueError, match=r"mcs of table 'qam256' must be in 0\.\.27"):
        nr.TransportBlock.from_mcs(28, 4, mcs_table="qam256")
