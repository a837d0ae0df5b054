"""The correlation between antennas in the tests of TS 38.104, G.2.3."""

import functools

import numpy as np

from jaxphy._core import checks

_MAX_ANTENNAS = 64
# α of the gNB, β of the UE, and γ between polarisations. Annex G has only the low one of the
# cross-polarised; the other two are those of TS 36.101.
LEVELS = {
    "low": (0.0, 0.0, None),
    "medium": (0.9, 0.3, None),
    "high": (0.9, 0.9, None),
    "cross-low": (0.0, 0.0, 0.0),
    "cross-medium": (0.3, 0.6, 0.2),
    "cross-high": (0.9, 0.9, 0.3),
}
# What the standard adds to the diagonal, by level, ports and antennas.
_LOADING = {("high", 2, 4): 1e-4, ("medium", 4, 4): 1.2e-4, ("high", 4, 4): 1.2e-4}


def correlation_matrix(level: str, num_antennas: int, num_ports: int = 1) -> np.ndarray:
    """The correlation of the links between one UE and the gNB, whose index runs fastest.

    `level` is "low", "medium" or "high", or one of those after "cross-" for pairs of crossed
    elements, of which each side lists its first polarisation first.

    >>> correlation_matrix("medium", num_antennas=2).tolist()
    [[1.0, 0.9], [0.9, 1.0]]
    """
    checks.choice("correlation", level, LEVELS)
    name = f"num_antennas with correlation={level!r}"
    num_antennas = checks.static_int(name, num_antennas, 1, _MAX_ANTENNAS)
    num_ports = checks.static_int("num_ports", num_ports, 1, 12)
    alpha, beta, gamma = LEVELS[level]
    if gamma is None:
        matrix = np.kron(_of_line(beta, num_ports), _of_line(alpha, num_antennas))
        loading = _LOADING.get((level, num_ports, num_antennas), 0)
        return (matrix + loading * np.eye(len(matrix))) / (1 + loading)
    if num_antennas % 2 or (num_ports % 2 and num_ports > 1):
        raise ValueError(
            f"correlation={level!r} needs pairs of antennas, and one port or pairs of them, got "
            f"{num_antennas} antennas and {num_ports} ports"
        )
    of_ue, of_gnb = _of_line(beta, max(num_ports // 2, 1)), _of_line(alpha, num_antennas // 2)
    crossed = sum(
        np.kron(np.kron(np.diag(slant), of_ue), np.kron([[1, leak], [leak, 1]], of_gnb))
        for slant, leak in (([1, 0], -gamma), ([0, 1], gamma))
    )
    size = num_ports * num_antennas
    return np.asarray(crossed)[:size, :size]


@functools.lru_cache(maxsize=16)
def mixing_matrix(level: str, num_antennas: int, num_ports: int) -> np.ndarray:
    """A square root, `[port, antenna, port, antenna]`. Cholesky's fails, as some are singular."""
    values, vectors = np.linalg.eigh(correlation_matrix(level, num_antennas, num_ports))
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return root.reshape((num_ports, num_antennas) * 2).astype(np.complex64)


def _of_line(between_ends: float, count: int) -> np.ndarray:
    places = np.linspace(0, 1, count)
    return between_ends ** (np.subtract.outer(places, places) ** 2)
