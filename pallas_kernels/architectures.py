"""The GPU architectures that take the kernels.

The compiler can end the process on an instruction that its target lacks, so no other is tried.
`tests/architectures` compiles every kernel for each one here.
"""

from typing import NamedTuple

Capability = tuple[int, int]


class Architecture(NamedTuple):
    cards: str
    shared_bytes_per_block: int  # from NVIDIA's CUDA programming guide


ARCHITECTURES: dict[Capability, Architecture] = {
    (8, 0): Architecture("A100, A30", 163 * 1024),
    (8, 6): Architecture("RTX 30, A10, A40", 99 * 1024),
    (8, 9): Architecture("RTX 40, L4, L40", 99 * 1024),
    (9, 0): Architecture("H100, H200", 227 * 1024),
    (10, 0): Architecture("B200", 227 * 1024),
    (10, 3): Architecture("B300", 227 * 1024),
    (12, 0): Architecture("RTX 50, RTX PRO 6000", 99 * 1024),
}


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
