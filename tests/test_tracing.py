import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests import tracing


def loops_and_branches(x, y):
    def step(carry):
        count, a, b, _ = carry
        a, same = lax.cond(count > 1, lambda: (a + b, y), lambda: (y, 2 * y))
        b, _ = lax.cond(x.sum() > 0, lambda: (b * x, y), lambda: (same, x))
        return count + 1, a, b, same

    once = lax.while_loop(lambda carry: carry[0] < 3, step, (0, y, y, x))
    return lax.while_loop(lambda carry: carry[1].sum() < 9, step, once)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 1), (1, 0)])
def test_bodies_that_are_batched_once_give_jaxs_own_program(in_axes, monkeypatch):
    from jax._src.interpreters import batching

    def program():
        arguments = [np.ones(3 if axis is None else (3, 3), jnp.float32) for axis in in_axes]
        return str(jax.make_jaxpr(jax.vmap(lambda *x: loops_and_branches(*x), in_axes))(*arguments))

    own = getattr(batching._batch_jaxpr_axes, "own", batching._batch_jaxpr_axes)
    monkeypatch.setattr(batching, "_batch_jaxpr_axes", own)
    expected = program()
    tracing.batch_bodies_once()
    assert program() == expected
