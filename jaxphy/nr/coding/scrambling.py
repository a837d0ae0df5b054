"""The scrambling sequence of PUSCH data (TS 38.211 §6.3.1.1)."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32

from jaxphy._core import checks
from jaxphy.nr.grid.gold import gold_bits, gold_masks
from jaxphy.nr.grid.group import within

_MAX_RNTI = 65535
_MAX_N_ID = 1023


def check_identities(rnti: Any, n_id: Any) -> tuple[Any, Any]:
    return checks.integers("rnti", rnti, 0, _MAX_RNTI), checks.integers("n_id", n_id, 0, _MAX_N_ID)


def are_valid(rnti: Int32[Array, ""], n_id: Int32[Array, ""]) -> Bool[Array, ""]:
    return within(rnti, _MAX_RNTI) & within(n_id, _MAX_N_ID)


def flips(rnti: Int32[Array, ""], n_id: Int32[Array, ""], length: int) -> Bool[Array, " length"]:
    # XLA would spend seconds on folding the sequence of a constant seed.
    seed = lax.optimization_barrier((rnti << 15) + n_id)
    return gold_bits(seed, jnp.asarray(gold_masks(length))) == 1
