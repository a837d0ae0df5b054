"""Random PUSCHs with every feature, and their elements as the standard lists them, one by one."""

import itertools
import math
from fractions import Fraction

import numpy as np

from jaxphy import nr
from tests.nr.link.slots import DFT_SIZES

PARTS = "ack", "csi1", "csi2"
# TS 38.211 Table 6.4.1.2.2.1-1, for DM-RS type 1
PTRS_SUBCARRIERS = [(0, 2, 6, 8), (2, 4, 8, 10), (1, 3, 7, 9), (3, 5, 9, 11)]


def random_pusch(rng, start_prb, width):
    """Within `width` PRBs. What cannot be sent, or hardly decoded, is drawn again."""
    while True:
        try:
            pusch = _attempt(rng, start_prb, width)
        except ValueError as error:
            if not any(x in str(error) for x in ("do not fit", "no room", "leave gaps")):
                raise
        else:
            if all(block.size < 0.7 * block.num_coded_bits for block in pusch.blocks if block):
                return pusch


def _attempt(rng, start_prb, width):
    def pick(*options):
        return options[rng.integers(len(options))]

    shape = pick("plain", "hop", "runs")
    num_prb = int(rng.integers(2, width // 2 + 1 if shape == "hop" else width + 1))
    precoded = shape != "runs" and num_prb in DFT_SIZES and rng.random() < 0.3
    mapping, first, count = pick(("A", 0, 14), ("A", 0, 11), ("B", 3, 10), ("B", 1, 7))
    symbols = nr.dmrs_symbols(mapping, first, count, 1, pick(0, 1), hops=shape == "hop")
    num_cdm_groups = 2 if precoded else pick(1, 2, 2)
    layers = pick((1,), (1, 1)) if precoded or num_cdm_groups == 1 else pick((1,), (2,), (2, 1))
    group = nr.UeGroup(
        nr.Dmrs(symbols, 1, 1, num_cdm_groups, precoded),
        num_prb,
        start_symbol=first,
        num_symbols=count,
        layers_per_ue=layers,
        ports=rng.permutation(2 * num_cdm_groups)[: sum(layers)],
        start_prb=start_prb,
        slot_number=rng.integers(20),
        n_id=rng.integers(1008),
    )

    def uci():
        csi1 = pick(0, 1, 2, 7, 15, 40)
        ack = pick(0, 1, 2, 3, 13)
        # A short ACK could overwrite all of a short part 2.
        counts = ack, csi1, pick(0, 30, *[2, 9] * (ack not in (1, 2))) if csi1 else 0
        return nr.Uci(*counts, pick(2.5, 8, 20), pick(2.25, 6.25), pick(2, 5), pick(0.5, 0.65, 1))

    ucis = [uci() for _ in layers]
    ptrs = [
        nr.Ptrs(pick(1, 2, 4), pick(2, 4), pick(0, 1, 2, 3), boost=pick(False, True))
        for _ in layers
    ]
    return nr.Pusch(
        group,
        [pick(0, 1, 6, 11, 18) for _ in layers],
        uci=ucis,
        has_data=[not own.num_csi1_bits or rng.random() < 0.75 for own in ucis],
        ptrs=[None if precoded else pick(None, own) for own in ptrs],
        pi2_bpsk=precoded and pick(False, True),
        prb_mask=[True, *(rng.random(num_prb - 1) < 0.75)] if shape == "runs" else None,
        second_hop_prb=start_prb + width - num_prb if shape == "hop" else None,
        rnti=rng.integers(65536, size=len(layers)),
        n_id=rng.integers(1024),
    )


def random_payloads(rng, puschs):
    """By the names of `transmit`'s arguments, with an array for each UE."""
    sizes = {"bits": [block.size if block else 0 for x in puschs for block in x.blocks]}
    for part in PARTS:
        sizes[f"{part}_bits"] = [getattr(u, f"num_{part}_bits", 0) for x in puschs for u in x.uci]
    return {name: [rng.integers(2, size=n, dtype=np.uint8) for n in x] for name, x in sizes.items()}


def ptrs_elements(pusch, ue):
    """(symbol, subcarrier), with the subcarriers counted over the scheduled PRBs."""
    group, ptrs = pusch.group, pusch.ptrs[ue]
    if ptrs is None:
        return set()
    num_prb, symbols, latest = sum(pusch.prb_mask or [1] * group.num_prb), [], None
    for symbol in range(group.start_symbol, group.start_symbol + group.num_symbols):
        if symbol in group.dmrs.symbols:
            latest = symbol
        elif latest is None or symbol - latest == ptrs.time_density:
            symbols.append(latest := symbol)
    port = group.ports[sum((group.layers_per_ue or ())[:ue])] if ptrs.port is None else ptrs.port
    first = int(pusch.rnti[ue]) % (num_prb % ptrs.frequency_density or ptrs.frequency_density)
    offset = PTRS_SUBCARRIERS[port][ptrs.re_offset]
    return {
        (x, 12 * prb + offset)
        for x in symbols
        for prb in range(first, num_prb, ptrs.frequency_density)
    }


def word_elements(pusch, ue):
    """Those of the code word, in its order."""
    num_prb = sum(pusch.prb_mask or [1] * pusch.group.num_prb)
    everyones = np.argwhere(nr.data_mask(pusch.group)[:, : 12 * num_prb]).tolist()
    ptrs = ptrs_elements(pusch, ue)
    return [x for x in map(tuple, everyones) if x not in ptrs]


def control_counts(pusch, ue, usable, order, rate):
    """The ACK's bits, and the elements of the ACK, of its reserve, and of each CSI part."""
    uci, block, first_dmrs = pusch.uci[ue], pusch.blocks[ue], pusch.group.dmrs.symbols[0]
    total, late = len(usable), sum(symbol > first_dmrs for symbol, _ in usable)

    def need(num_bits, beta):
        weighted = (num_bits + (0 if num_bits < 12 else 6 if num_bits < 20 else 11)) * Fraction(
            beta
        )
        if block is None:
            return math.ceil(weighted / (rate * order))
        columns = 22 if block.base_graph == 1 else 10
        return math.ceil(weighted * total / (block.num_code_blocks * columns * block.lifting_size))

    alpha = Fraction(str(uci.alpha))
    num_ack = uci.num_ack_bits if block or uci.num_csi2_bits else max(uci.num_ack_bits, 2)
    ack = min(need(num_ack, uci.beta_ack), math.ceil(alpha * late))
    reserved = min(need(2, uci.beta_ack), math.ceil(alpha * late)) if num_ack <= 2 else 0
    room = (math.ceil(alpha * total) if block else total) - (ack if num_ack > 2 else 0)
    csi1 = min(need(uci.num_csi1_bits, uci.beta_csi1), room - reserved)
    if block:
        return (
            num_ack,
            ack,
            reserved,
            csi1,
            min(need(uci.num_csi2_bits, uci.beta_csi2), room - csi1),
        )
    csi1 = csi1 if uci.num_csi2_bits else room - reserved
    return num_ack, ack, reserved, csi1, room - csi1 if uci.num_csi2_bits else 0


def place(count, candidates):
    taken = []
    for _, own in itertools.groupby(candidates, lambda element: element[0]):
        own = list(own)
        if count and count < len(own):
            return taken + own[:: len(own) // count][:count]
        taken, count = taken + own[:count], count - len(own[:count])
    assert count == 0
    return taken


def multiplexed(pusch, ue, order, rate):
    """The elements of the ACK, the two CSI parts and the data (TS 38.212 §6.2.7)."""
    group, has_data, elements = pusch.group, pusch.has_data[ue], word_elements(pusch, ue)
    usable = [x for x in elements if x[0] not in group.dmrs.symbols]
    num_ack, *counts = control_counts(pusch, ue, usable, order, rate)
    hops = [range(14)]
    if pusch.second_hop_prb is not None:
        middle = group.start_symbol + group.num_symbols // 2
        hops = [range(middle), range(middle, 14)]
    acks, csi1s, csi2s = [], [], []
    for hop in hops:
        free = [x for x in usable if x[0] in hop]
        late = [x for x in free if x[0] > min(set(hop) & set(group.dmrs.symbols))]
        ack, reserved, csi1, csi2 = counts if hop is hops[-1] else (x // 2 for x in counts)
        if hop is not hops[-1] and not has_data:
            ack = min(ack, len(late))
            room = len(free) - (ack if num_ack > 2 else 0)
            csi1 = min(csi1, room - reserved) if counts[3] else len(free) - ack
            csi2 = room - csi1 if counts[3] else 0
        counts = np.subtract(counts, (ack, reserved, csi1, csi2)).tolist()
        held = place(min(reserved, len(late)) if num_ack <= 2 else ack, late)
        acks += place(ack, held)
        csi1s += place(csi1, [x for x in free if x not in held])
        gone = {*csi1s, *(held if num_ack > 2 else ())}
        csi2s += place(csi2, [x for x in free if x not in gone])
    gone = {*csi1s, *csi2s, *(acks if num_ack > 2 else ())}
    return acks, csi1s, csi2s, [x for x in elements if x not in gone and has_data]
