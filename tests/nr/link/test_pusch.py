"""A `Pusch` whose group is replaced by one of more or fewer UEs."""

import jax
import numpy as np
import pytest

from jaxphy import nr
from tests import vectors

ONE, TWO, THREE = (
    nr.UeGroup(nr.Dmrs((2, 11)), 2, ports=range(n), layers_per_ue=(1,) * n) for n in (1, 2, 3)
)


@pytest.mark.parametrize(
    ("old", "new", "rnti"), [(ONE, TWO, [1, 2]), (TWO, THREE, [1, 2, 3]), (THREE, ONE, [1])]
)
def test_shared_settings_carry_over_and_identities_count_from_one(old, new, rnti):
    pusch = nr.Pusch(old, 7, mcs_table="qam256", rv=2, overhead=6, n_id=40).replace(group=new)
    assert pusch.rnti.tolist() == rnti
    settings = pusch.mcs, pusch.mcs_table, pusch.rv, pusch.overhead, pusch.n_id.tolist()
    assert list(zip(*settings, strict=True)) == [(7, "qam256", 2, 6, 40)] * len(rnti)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, (2, 0)) for name in ("mcs", "rv", "overhead", "rnti", "n_id")),
        ("mcs_table", ("qam64", "qam256")),
    ],
)
def test_a_setting_that_differs_must_be_given_again(name, values):
    pusch = nr.Pusch(TWO, **{"mcs": 7, name: values})
    assert tuple(getattr(pusch.replace(group=TWO.replace(num_prb=3)), name)) == values
    for group in (ONE, THREE):
        with pytest.raises(ValueError, match=f"{name} differs between them.*pass {name}"):
            pusch.replace(group=group)
    assert tuple(getattr(pusch.replace(group=ONE, **{name: values[1]}), name)) == values[1:]


def test_a_batch_of_identities_stays_and_the_old_groups_batch_goes():
    batch = nr.Pusch(ONE, 7, rnti=[[1], [9]]).replace(group=TWO)
    assert batch.rnti.tolist() == [[1, 1], [9, 9]]
    assert nr.Pusch(nr.stack_groups([ONE] * 3), 7).replace(group=TWO).rnti.tolist() == [1, 2]


def test_traced_identities_are_not_guessed():
    pusch = nr.Pusch(ONE, 7, n_id=40)
    with pytest.raises(ValueError, match="rnti is traced; pass rnti"):
        jax.jit(lambda p: p.replace(group=TWO))(pusch)
    changed = jax.jit(lambda p: p.replace(group=TWO, rnti=None))(pusch)
    assert (changed.rnti.tolist(), changed.n_id.tolist()) == ([1, 2], [40, 40])


def test_a_limited_buffer_gives_the_grid_of_nvidias_model():
    case, config = vectors.load("uplink/lbrm_01.npz")
    leaves = {key: config[key] for key in ("start_prb", "slot_number", "n_scid")}
    group = nr.UeGroup(nr.Dmrs((2, 11)), config["num_prb"], n_id=config["dmrs_n_id"], **leaves)
    settings = {key: config[key] for key in ("mcs", "rv", "lbrm_size", "rnti", "n_id")}
    grid = nr.transmit(case["tb_bits"], nr.Pusch(group, **settings).replace(group=group))
    np.testing.assert_allclose(grid, case["grid"][..., 12:372], atol=1e-6)
