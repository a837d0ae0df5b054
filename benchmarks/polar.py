"""The codes of control information: times, false alarms, misses, and the curve beside Sionna's.

`python -m benchmarks.polar FILE` draws only the curve, into that file.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import timing
from benchmarks.checks import require
from benchmarks.tables import microseconds, print_table
from jaxphy.nr.control import codes
from jaxphy.plot import style

Size = tuple[int, int]  # payload and coded bits

_SCHEDULE_WORDS = 2304
# What is timed: the words of a slot, the number of slots, and whether the sizes are traced.
_TIMED: dict[str, tuple[list[Size], int, bool]] = {
    "64 slots of 2 words, 20 bits in 120": ([(20, 120)] * 2, 64, False),
    "64 slots of 2 words, 20 bits in 396": ([(20, 396)] * 2, 64, False),
    "64 slots of 2 bits in 48, and 2 words of 20 in 396": ([(2, 48), *[(20, 396)] * 2], 64, False),
    "64 slots of 11 bits in 120": ([(11, 120)], 64, False),
    "1 word, 1706 bits in 4000": ([(1706, 4000)], 1, False),
    "A schedule without words": ([], 1, True),
    "A schedule with 16 × (2 + 20 + 20) bits": ([(2, 48), (20, 396), (20, 396)] * 16, 1, True),
    "A schedule with 768 × (2 + 20 + 20) bits": ([(2, 48), (20, 396), (20, 396)] * 768, 1, True),
}
_DETECTED = [(1, 12), (1, 200), (2, 48), (7, 64), (11, 32), (11, 400)]
_DETECTED += [(12, 48), (12, 240), (19, 96), (20, 64), (20, 120), (20, 396), (100, 300)]
_CURVES = {(20, 120): np.arange(0, 4.6, 0.5), (100, 300): np.arange(0, 3.1, 0.5)}  # Eb/N0 in dB
_CURVE_WORDS, _BATCH = 20_000, 1000


def run() -> None:
    print_table(
        ["Words", "Time, µs", "Of that the kernel", "Launches"],
        (time_row(name, *case) for name, case in _TIMED.items()),
    )
    num_words = 2**20 if timing.on_gpu() else 2**13
    print(f"{num_words:,} words of noise, and an eighth as many at each Eb/N0.\n")
    print_table(
        ["Bits", "Coded", "Noise ok", "Hard bits ok", "1% wrong at, dB", "1% wrong or not ok, dB"],
        (detection_row(size, num_words) for size in _DETECTED),
    )
    compare_with_sionna()


def time_row(name: str, sizes: Sequence[Size], num_slots: int, is_traced: bool) -> list[Any]:
    words = _words(sizes, _SCHEDULE_WORDS if is_traced else len(sizes))
    keys = jax.random.split(jax.random.key(0), num_slots)
    data, llr = jax.jit(jax.vmap(lambda key: _send(key, words, 3.0)))(keys)

    @jax.jit
    def decode(llr: jax.Array, traced: codes.ControlWords) -> codes.DecodedWords:
        if is_traced:
            return jax.vmap(lambda x: _decode(x, traced, codes.MAX_CONTROL_BITS))(llr)
        return jax.vmap(lambda x: _decode(x, words, _max_bits(words)))(llr)

    arguments = llr, jax.device_put(words)
    decoded = decode(*arguments)
    require(decoded.data[..., : data.shape[-1]] == data, "a word was not decoded")
    require(np.asarray(decoded.ok) == (words.num_bits > 0), "a word was not accepted")
    if not timing.on_gpu():
        return [name, microseconds(timing.wall_seconds(decode, [arguments])), "", ""]
    launches = timing.kernel_seconds(decode, [arguments])
    total = sum(seconds for _, seconds in launches)
    in_kernel = sum(seconds for kernel, seconds in launches if "decode_polar" in kernel)
    return [name, microseconds(total), microseconds(in_kernel), len(launches)]


def detection_row(size: Size, num_words: int) -> list[Any]:
    words, batch = _words([size], 1), min(num_words // 8, 2**15)

    @jax.jit
    def count(key: jax.Array, amplitude: float, is_hard: bool) -> jax.Array:
        data, llr = jax.vmap(lambda x: _send(x, words, amplitude))(jax.random.split(key, batch))
        llr = jnp.where(is_hard, jnp.sign(llr), llr)
        decoded = jax.vmap(lambda x: _decode(x, words, size[0]))(llr)
        is_wrong = (decoded.data != data).any(axis=-1)
        return jnp.stack([x.sum() for x in (decoded.ok, is_wrong, is_wrong | ~decoded.ok)])

    def rates(amplitude: float, num_words: int, is_hard: bool = False) -> np.ndarray:
        keys = jax.random.split(jax.random.key(1), num_words // batch)
        return np.sum([count(key, amplitude, is_hard) for key in keys], axis=0) / num_words

    false_alarms = [rates(0.0, num_words, is_hard)[0] for is_hard in (False, True)]
    eb_n0_db = np.arange(0, 16, 0.5)
    curves = np.array([rates(_amplitude(size, x), num_words // 8)[1:] for x in eb_n0_db]).T
    crossings = (_one_percent_at(eb_n0_db, curve) for curve in curves)
    return [*size, *(f"{rate:.1e}" for rate in false_alarms), *(f"{x:.1f}" for x in crossings)]


def compare_with_sionna(figure_path: str | None = None) -> None:
    if not importlib.util.find_spec("sionna"):
        print('The curve needs Sionna, which `pip install ".[sionna]"` brings.\n')
        return
    lines = {"Sionna: wrong": "k--", "jaxphy: wrong": "C0o-", "jaxphy: wrong or not ok": "C1s-"}
    curves = {size: np.array(list(_error_rates(size))).T for size in _CURVES}
    print(f"Eb/N0 in dB for 1% of {_CURVE_WORDS:,} words, with the same noise for both.\n")
    print_table(
        ["Bits", "Coded", *lines],
        ([*s, *(f"{_one_percent_at(_CURVES[s], x):.2f}" for x in curves[s])] for s in curves),
    )
    if figure_path:
        figure, panels = style.subplots(1, len(curves), size=(10, 3.6), sharey=True)
        for axes, size in zip(panels, curves, strict=True):
            for (label, line), rate in zip(lines.items(), curves[size], strict=True):
                shown = label if axes is panels[0] else None
                axes.semilogy(_CURVES[size], rate, line, label=shown, markersize=style.MARKER_SIZE)
            axes.set(title="{} bits in {}, list of 8".format(*size), xlabel="Eb/N0, dB")
            style.add_grid(axes, "both")
        panels[0].set_ylabel("Share of words")
        style.add_legend(figure)
        figure.savefig(figure_path, dpi=100)


def _error_rates(size: Size) -> Iterator[np.ndarray]:
    words, (their_encoder, their_decoder) = _words([size], 1), _sionna_codec(size)
    ours = jax.jit(jax.vmap(functools.partial(_decode, words=words, max_bits=size[0])))
    rng = np.random.default_rng(0)

    def errors(amplitude: float) -> list[np.ndarray]:
        bits = rng.integers(0, 2, (_BATCH, size[0]), np.uint8)
        signs = 1 - 2 * their_encoder(bits)
        llr = 2 * amplitude * (amplitude * signs + rng.standard_normal(signs.shape))
        decoded = jax.device_get(ours(llr[:, None].astype(np.float32)))
        is_wrong = (decoded.data[:, 0] != np.packbits(bits, axis=1)).any(axis=1)
        return [(their_decoder(-llr) != bits).any(axis=1), is_wrong, is_wrong | ~decoded.ok[:, 0]]

    require(not np.any(errors(10.0)), "Sionna's code is another")
    for eb_n0_db in _CURVES[size]:
        amplitude = _amplitude(size, eb_n0_db)
        yield np.mean([errors(amplitude) for _ in range(_CURVE_WORDS // _BATCH)], axis=(0, 2))


def _sionna_codec(size: Size) -> list[Callable[[np.ndarray], np.ndarray]]:
    import torch
    from sionna.phy import config
    from sionna.phy.fec.polar import Polar5GDecoder, Polar5GEncoder

    def on_numpy(block: Any) -> Callable[[np.ndarray], np.ndarray]:
        return lambda x: block(torch.from_numpy(x.astype(np.float32))).numpy()

    config.device = "cpu"
    encoder = Polar5GEncoder(*size, channel_type="uplink")
    return [on_numpy(encoder), on_numpy(Polar5GDecoder(encoder, dec_type="SCL", list_size=8))]


def _words(sizes: Sequence[Size], count: int) -> codes.ControlWords:
    """With one bit to a symbol there are no placeholders."""
    rows = [(*size, 1) for size in sizes] + [(0, 1, 1)] * (count - len(sizes))
    return codes.ControlWords(*np.array(rows, np.int32).T)


def _max_bits(words: codes.ControlWords) -> int:
    return int(words.num_bits.max(initial=1))


def _send(key: jax.Array, words: codes.ControlWords, amplitude: Any) -> tuple[jax.Array, jax.Array]:
    """Random payloads, and their coded bits as ±`amplitude` in noise of unit variance."""
    count, max_bits = len(words.num_bits), _max_bits(words)
    for_bits, for_noise = jax.random.split(key)
    exists = np.arange(max_bits) < words.num_bits[:, None]
    data = jnp.packbits(jax.random.bernoulli(for_bits, shape=exists.shape) & exists, axis=1)
    word, index = np.indices((count, words.num_coded_bits.max()), np.int32, sparse=True)
    encoded = codes.encode_words(data, jax.tree.map(jnp.asarray, words), max_bits)
    signs = 1 - 2 * codes.coded_bits(encoded, jnp.asarray(word), jnp.asarray(index))
    return data, amplitude * signs.astype(jnp.float32) + jax.random.normal(for_noise, signs.shape)


def _decode(llr: jax.Array, words: codes.ControlWords, max_bits: int) -> codes.DecodedWords:
    return codes.decode_words(lambda llr, word, index: llr[word, index], llr, words, max_bits)


def _amplitude(size: Size, eb_n0_db: float) -> float:
    return float(np.sqrt(2 * size[0] / size[1] * 10 ** (eb_n0_db / 10)))


def _one_percent_at(eb_n0_db: np.ndarray, rates: np.ndarray) -> float:
    return float(np.interp(2, -np.log10(np.maximum(rates, 1e-9)), eb_n0_db, np.nan, np.nan))


if __name__ == "__main__":
    compare_with_sionna(*sys.argv[1:])
