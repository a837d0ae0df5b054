import jax
import numpy as np
import pytest

from jaxphy import nr

DMRS = nr.Dmrs((2, 11))


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        ({"symbols": ()}, "1 to 4 distinct"),
        ({"symbols": (11, 2)}, "ascending"),
        ({"symbols": (2, 14)}, r"0\.\.13"),
        ({"symbols": 2}, "sequence"),
        ({"symbols": (2, 10), "length": 2}, "adjacent pair"),
        ({"symbols": (2, 3, 10), "length": 2}, "adjacent pair"),
        ({"symbols": (2,), "config_type": 3}, "config_type"),
        ({"symbols": (2,), "num_cdm_groups_without_data": 3}, r"type 1 must be in 1\.\.2"),
    ],
)
def test_an_invalid_pattern_is_refused_with_its_rule(arguments, rule):
    with pytest.raises(ValueError, match=rule):
        nr.Dmrs(**arguments)


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        ({"ports": (0, 4)}, "needs double-symbol"),
        ({"ports": (8,)}, r"type 1 has ports 0\.\.7"),
        ({"ports": (2,), "dmrs": nr.Dmrs((2,), 1, 1, 1)}, "CDM group 1"),
        ({"ports": (4,), "dmrs": nr.Dmrs((2,), 1, 2, 2)}, "CDM group 2"),
        ({"ports": (1, 1)}, "repeat a port"),
        ({"ports": ()}, "1 to 12 layers"),
        ({"ports": [0] * 13, "n_id": range(13)}, "1 to 12 layers"),
        ({"ports": (0.5,)}, "must hold integers"),
        ({"num_prb": 276}, r"num_prb must be in 1\.\.275"),
        ({"start_prb": -1}, "start_prb"),
        ({"start_prb": np.int64(2**32)}, "start_prb .* got 4294967296"),
        ({"start_prb": 2**70}, "start_prb"),
        ({"slot_number": 640}, "slot_number"),
        ({"n_id": 65536}, "n_id"),
        ({"n_scid": 2}, "n_scid"),
        ({"ports": (0, 1), "n_id": (1, 2, 3)}, "one for each of the 2 layers"),
        ({"ports": (0, 1), "layers_per_ue": (1, 2)}, "add up to the 2 ports"),
        ({"num_symbols": 10}, "within the PUSCH"),
        ({"start_prb": (0, 1), "slot_number": (0, 1, 2)}, "broadcast"),
        ({"dmrs": (2, 11)}, "must be a Dmrs"),
    ],
)
def test_an_invalid_group_is_refused_with_its_rule(arguments, rule):
    with pytest.raises(ValueError, match=rule):
        nr.UeGroup(**({"dmrs": DMRS, "num_prb": 4} | arguments))


def test_concrete_values_are_checked_inside_jit_too():
    with pytest.raises(ValueError, match="needs double-symbol"):
        jax.jit(lambda slot: nr.UeGroup(DMRS, 4, ports=(4,), slot_number=slot))(0)


def test_a_traced_size_is_refused():
    with pytest.raises(ValueError, match="num_prb is static"):
        jax.jit(lambda num_prb: nr.UeGroup(DMRS, num_prb))(4)


def test_leaves_are_int32_arrays_with_one_identity_a_layer():
    group = nr.UeGroup(DMRS, 4, ports=(0, 0), n_id=41, n_scid=(0, 1))
    assert [(leaf.dtype, leaf.tolist()) for leaf in jax.tree.leaves(group)] == [
        (np.int32, value) for value in ([0, 0], 0, 0, [41, 41], [0, 1])
    ]


def test_replace_checks_and_keeps_a_shared_identity():
    group = nr.UeGroup(DMRS, 4, ports=(0, 1, 2), n_id=41)
    assert group.replace(ports=(0, 1)).n_id.tolist() == [41, 41]
    with pytest.raises(ValueError, match="n_scid"):
        group.replace(n_scid=2)


def test_stack_adds_a_leading_axis():
    groups = [nr.UeGroup(DMRS, 4, ports=(p, 3), start_prb=4 * p) for p in range(3)]
    stacked = nr.stack_groups(groups)
    assert stacked.ports.tolist() == [[0, 3], [1, 3], [2, 3]]
    assert stacked.start_prb.tolist() == [0, 4, 8]


@pytest.mark.parametrize(
    ("changes", "name"), [({"num_prb": 5}, "num_prb"), ({"ports": (0, 1)}, "num_layers")]
)
def test_stack_names_the_field_that_differs(changes, name):
    group = nr.UeGroup(DMRS, 4)
    with pytest.raises(ValueError, match=f"same {name}"):
        nr.stack_groups([group, group.replace(**changes)])


@pytest.mark.parametrize("dtype", ["uint16", "int64", "float32"])
def test_leaves_that_changed_type_are_refused(dtype):
    group = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), nr.UeGroup(DMRS, 4, n_id=41000))
    with pytest.raises(ValueError, match=f"must be int32, got {dtype}"):
        nr.dmrs_grid(group)


def test_stack_refuses_nothing():
    with pytest.raises(ValueError, match="at least one"):
        nr.stack_groups([])
