import copy
import pickle

import jax
import pytest
from flax import serialization

from jaxphy import nr

GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 4, ports=(0, 1), n_id=41)


def test_unflattening_skips_the_checks():
    assert jax.eval_shape(lambda group: group, GROUP).ports.shape == (2,)
    in_axes = jax.tree.map(lambda _: 0, GROUP)
    stacked = nr.stack_groups([GROUP] * 3)
    assert jax.vmap(lambda group: group.n_id, (in_axes,))(stacked).shape == (3, 2)


def test_fields_cannot_be_assigned():
    with pytest.raises(AttributeError):
        GROUP.num_prb = 5


def test_copies_and_flax_checkpoints_keep_every_field():
    restored = serialization.from_bytes(GROUP.replace(n_id=0), serialization.to_bytes(GROUP))
    for twin in (restored, copy.deepcopy(GROUP), pickle.loads(pickle.dumps(GROUP))):
        assert repr(twin) == repr(GROUP)


def test_repr_shows_small_leaves_and_the_shapes_of_large_ones(filters):
    assert "ports=[0, 1], " in repr(GROUP)
    assert "w_freq=float32[49, 48, 3]" in repr(filters)
