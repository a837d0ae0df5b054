"""Layered min-sum for one word, written out plainly from its description in docs/coding.md."""

import numpy as np


def decode(levels, code, num_iterations, early_stop):
    size, core = code.lifting_size, code.num_message_columns + 4
    beliefs, messages = levels.astype(int), {}
    order = sorted(range(len(code.rows)), key=lambda row: (len(code.rows[row]), row < 4))
    for count in range(1, num_iterations + 1):
        settled = True
        for row in order:
            places = np.array([c * size + (np.arange(size) + s) % size for c, s in code.rows[row]])
            before = beliefs[places]
            inputs = before - messages.get(row, 0)
            others = np.array([np.delete(inputs, edge, axis=0) for edge in range(len(inputs))])
            least = np.minimum(abs(others).min(axis=1), code.max_level)
            messages[row] = np.maximum(least - 4, least // 2) * np.sign(others).prod(axis=1)
            beliefs[places] = after = inputs + messages[row]
            flipped = ((before < 0) != (after < 0)) & (places < core * size)
            settled &= not flipped.any() and not ((after < 0).sum(axis=0) % 2).any()
            settled &= row >= 4 or after.all()
        if (settled and early_stop) or count == num_iterations:
            return beliefs[: code.num_message_bits], count
