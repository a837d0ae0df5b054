import jax
import numpy as np
import pytest

from jaxphy import nr
from tests import reference, vectors


@pytest.mark.parametrize("name", vectors.DMRS_CASES)
def test_dmrs_matches_sionna(name):
    arrays, config = vectors.load(name)
    span = {"start_symbol": config["startSymbol"], "num_symbols": config["nrofSymbols"]}
    symbols = nr.dmrs_symbols(
        mapping_type=config["mappingType"],
        length=config["dmrsLength"],
        additional_position=config["dmrsAdditionalPosition"],
        type_a_position=config["dmrsTypeAPosition"],
        **span,
    )
    n_id = config[f"scramblingID{config['nSCID']}"]
    group = nr.UeGroup(
        nr.Dmrs(
            symbols, config["dmrsLength"], config["dmrsType"], config["nrofCDMGroupsWithoutData"]
        ),
        config["nrofPRBs"],
        ports=config["dmrsPorts"],
        start_prb=config["rbStart"],
        slot_number=config["slotNumber"],
        n_id=config["physCellId"] if n_id is None else n_id,
        n_scid=config["nSCID"],
        **span,
    )
    assert list(symbols) == arrays["dmrs_symbols"].tolist()
    np.testing.assert_allclose(nr.dmrs_grid(group), arrays["dmrs_grid"], atol=1e-6)


@pytest.mark.smoke
def test_sequence_holds_at_the_ends_of_every_range():
    group = nr.UeGroup(
        nr.Dmrs((13,)), 2, ports=(0, 3), start_prb=2472, slot_number=639, n_id=(65535, 7), n_scid=1
    )
    grid = np.asarray(nr.dmrs_grid(group))
    for layer in range(2):
        places, values = reference.sent_pilots(group, layer, 13)
        np.testing.assert_allclose(grid[layer, 13, places], 2**0.5 * values, atol=1e-6)


def test_a_traced_port_out_of_range_gives_nan_for_its_group_alone():
    def grid(port):
        return nr.dmrs_grid(nr.UeGroup(nr.Dmrs((2,)), 1, ports=[port]))

    grids = np.asarray(jax.vmap(grid)(np.array([3, 4, -1], np.int32)))
    assert np.isfinite(grids[0]).all()
    assert np.isnan(grids[1:]).all()
