"""A PUSCH transmission: a UE group, and how each of its UEs codes its data."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int32

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy._core.struct import Struct, static
from jaxphy.nr.coding.block import TransportBlock
from jaxphy.nr.coding.scrambling import check_identities
from jaxphy.nr.coding.segmentation import MAX_BITS
from jaxphy.nr.coding.sizes import MAX_MCS, MCS_TABLES, McsTable
from jaxphy.nr.coding.words import MAX_RV, Transmission
from jaxphy.nr.control.uci import Uci, uci_columns
from jaxphy.nr.grid.codebook import MAX_ANTENNA_PORTS, MAX_TPMI
from jaxphy.nr.grid.group import Integers, UeGroup, check_group, layers_of_ues
from jaxphy.nr.grid.numerology import MAX_LAYERS_PER_UE
from jaxphy.nr.grid.ptrs import Ptrs, ptrs_columns
from jaxphy.nr.grid.resources import count_ones, resources_of
from jaxphy.nr.slot.features import UNUSED
from jaxphy.nr.slot.form import Form
from jaxphy.nr.slot.pieces import Piece, check_hop, check_mask, cut_pieces

_OF_ALL_UES = "prb_mask", "second_hop_prb"


class Pusch(Struct):
    """What `transmit` and `receive` must agree on. Give each setting once, or once for each UE.

    Attributes:
        group: The allocation and its DM-RS.
        mcs: The index of the modulation and coding scheme. Static.
        mcs_table: "qam64", "qam256" or "qam64LowSE". Static.
        rv: The redundancy version, 0 to 3. Static.
        overhead: xOverhead, as in `TransportBlock.from_mcs`. Static.
        lbrm_size: As in `TransportBlock`. Static.
        size, base_graph: For a retransmission, those of the first transmission; `resend` fills
            them in. None takes them from the MCS and the allocation. Static.
        uci: Control information to send as well, or None. Static.
        has_data: False sends only that. The MCS still sets its modulation and size. Static.
        ptrs: Phase-tracking pilots, or None. Static.
        pi2_bpsk: With transform precoding, whether the lowest MCS indices mean π/2-BPSK. Static.
        tpmi, num_antenna_ports: The codebook's matrix from the layers to 1, 2 or 4 antenna ports.
            With None, each layer is a port. Static.
        prb_mask: For all UEs: a flag for each PRB of the group, False where it is left out. Static.
        second_hop_prb: For all UEs: where the second half of the symbols begins, counted like
            `start_prb`, or None. The group has the symbols and the DM-RS of both hops.
        rnti: The UEs' identities, 0 to 65535. None counts from 1.
        n_id: The data scrambling identity, 0 to 1023. That of the DM-RS is in the group.

    >>> from jaxphy import nr
    >>> group = nr.UeGroup(nr.Dmrs((2, 11)), 24, ports=(0, 1, 2), layers_per_ue=(2, 1))
    >>> [block.size for block in nr.Pusch(group, mcs=(20, 4)).blocks]
    [23040, 2088]
    """

    group: UeGroup
    mcs: tuple[int, ...] = static()
    mcs_table: tuple[McsTable, ...] = static()
    rv: tuple[int, ...] = static()
    overhead: tuple[int, ...] = static()
    lbrm_size: tuple[int | None, ...] = static()
    size: tuple[int | None, ...] = static()
    base_graph: tuple[int | None, ...] = static()
    uci: tuple[Uci | None, ...] = static()
    has_data: tuple[bool, ...] = static()
    ptrs: tuple[Ptrs | None, ...] = static()
    pi2_bpsk: tuple[bool, ...] = static()
    tpmi: tuple[int | None, ...] = static()
    num_antenna_ports: tuple[int | None, ...] = static()
    prb_mask: tuple[bool, ...] | None = static()
    rnti: Int32[Array, "... ue"]
    n_id: Int32[Array, "... ue"]
    second_hop_prb: Int32[Array, "..."] | None

    def __init__(
        self,
        group: UeGroup,
        mcs: int | Sequence[int],
        *,
        mcs_table: McsTable | Sequence[McsTable] = "qam64",
        rv: int | Sequence[int] = 0,
        overhead: int | Sequence[int] = 0,
        lbrm_size: int | Sequence[int | None] | None = None,
        size: int | Sequence[int | None] | None = None,
        base_graph: int | Sequence[int | None] | None = None,
        uci: Uci | Sequence[Uci | None] | None = None,
        has_data: bool | Sequence[bool] = True,
        ptrs: Ptrs | Sequence[Ptrs | None] | None = None,
        pi2_bpsk: bool | Sequence[bool] = False,
        tpmi: int | Sequence[int | None] | None = None,
        num_antenna_ports: int | Sequence[int | None] | None = None,
        prb_mask: ArrayLike | Sequence[bool] | None = None,
        second_hop_prb: Integers | None = None,
        rnti: Integers | None = None,
        n_id: Integers = 1,
    ) -> None:
        check_group(group)
        layers = layers_of_ues(group)
        if max(layers) > MAX_LAYERS_PER_UE:
            raise ValueError(
                f"a UE sends at most {MAX_LAYERS_PER_UE} layers, got {max(layers)}; divide them "
                "with the group's layers_per_ue"
            )
        if not resources_of(group).data_per_prb(count_ones):
            raise ValueError("the group's symbols are all DM-RS, which leaves no room for data")

        def for_each_ue(name: str, value: Any) -> tuple[Any, ...]:
            is_many = isinstance(value, list | tuple | range) or np.ndim(value) > 0
            if is_many and len(value) not in (1, len(layers)):
                raise ValueError(
                    f"{name} must be one value, or one for each of the group's {len(layers)} UEs, "
                    f"got {len(value)}; the group's layers_per_ue sets its UEs"
                )
            values = tuple(value) if is_many else (value,)
            return values * (len(layers) // len(values))

        def optional(name: str, value: Any, high: int, low: int = 1) -> tuple[int | None, ...]:
            values = for_each_ue(name, value)
            return tuple(x if x is None else checks.static_int(name, x, low, high) for x in values)

        def settings(name: str, value: Any, kind: type) -> tuple[Any, ...]:
            values = for_each_ue(name, value)
            for own in (own for own in values if own is not None):
                checks.instance(name, own, kind, f"build one with nr.{kind.__name__}(...)")
            return values

        def flags(name: str, value: Any) -> tuple[bool, ...]:
            return tuple(checks.flag(name, own) for own in for_each_ue(name, value))

        counting = np.arange(1, len(layers) + 1)
        identities = dict(
            zip(
                ("rnti", "n_id"),
                check_identities(counting if rnti is None else rnti, n_id),
                strict=True,
            )
        )
        for name, value in identities.items():
            if value.shape[-1:] not in ((), (1,), (len(layers),)):
                raise ValueError(
                    f"{name} has {value.shape[-1]} values on its last axis, which counts UEs, but "
                    f"the group has {len(layers)}; for a batch pass shape ({value.shape[-1]}, 1)"
                )
        hop = check_hop(group, second_hop_prb)
        batch = common_batch_shape(
            group=group.batch_shape,
            second_hop_prb=np.shape(hop),
            **{name: x.shape[:-1] for name, x in identities.items()},
        )
        rank = len(group.batch_shape)
        self._set(
            group=jax.tree.map(lambda x: checks.leaf(x, np.int32, batch + x.shape[rank:]), group),
            mcs=checks.static_ints("mcs", for_each_ue("mcs", mcs), 0, MAX_MCS),
            mcs_table=for_each_ue("mcs_table", mcs_table),
            rv=checks.static_ints("rv", for_each_ue("rv", rv), 0, MAX_RV),
            overhead=checks.static_ints("overhead", for_each_ue("overhead", overhead), 0, 167),
            lbrm_size=optional("lbrm_size", lbrm_size, MAX_BITS),
            size=optional("size", size, MAX_BITS),
            base_graph=optional("base_graph", base_graph, 2),
            uci=settings("uci", uci, Uci),
            has_data=flags("has_data", has_data),
            ptrs=settings("ptrs", ptrs, Ptrs),
            pi2_bpsk=flags("pi2_bpsk", pi2_bpsk),
            tpmi=optional("tpmi", tpmi, MAX_TPMI, low=0),
            num_antenna_ports=optional("num_antenna_ports", num_antenna_ports, MAX_ANTENNA_PORTS),
            prb_mask=check_mask(group, prb_mask, hop is not None),
            second_hop_prb=hop if hop is None else checks.leaf(hop, np.int32, batch),
            **{n: checks.leaf(x, np.int32, (*batch, len(layers))) for n, x in identities.items()},
        )
        _plain_blocks(self)  # They check the coding.
        if _feature_columns(self):
            form_of(self).check(None if checks.is_traced(group.ports) else np.asarray(group.ports))
            _ = self.blocks

    @property
    def blocks(self) -> tuple[TransportBlock | None, ...]:
        """Each UE's transport block, or None for a UE without data."""
        lengths = form_of(self).contents.blocks["num_coded_bits"].tolist()
        return tuple(
            block.replace(num_coded_bits=length) if has_data else None
            for block, length, has_data in zip(
                _plain_blocks(self), lengths, self.has_data, strict=True
            )
        )

    @property
    def pieces(self) -> tuple[UeGroup, ...]:
        """A group for each hop or run of PRBs, as an estimator sees it; or just the group."""
        if self.second_hop_prb is None and self.prb_mask is None:
            return (self.group,)
        return tuple(piece.of(self.group, self.second_hop_prb) for piece in cut_pusch(self))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that all leaves share."""
        return self.rnti.shape[:-1]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, checked like a new one.

        A group of more or fewer UEs gets each setting that all UEs share, and identities that
        count from 1 are counted anew. Any other setting must be given again.
        """
        if "group" in changes:
            check_group(changes["group"])
            num_ues = len(layers_of_ues(changes["group"]))
            kept = [name for name in vars(self) if name not in (*changes, *_OF_ALL_UES)]
            changes |= {name: self._carry_over(name, num_ues) for name in kept}
        return super().replace(**changes)

    def resend(self, **changes: Any) -> Self:
        """`replace` for a retransmission: each block keeps its size on any allocation and MCS.

        >>> from jaxphy import nr
        >>> first = nr.Pusch(nr.UeGroup(nr.Dmrs((2, 11)), 24), mcs=20)
        >>> again = first.resend(rv=2, mcs=30, group=first.group.replace(num_prb=10))
        >>> again.blocks[0].size == first.blocks[0].size, again.blocks[0].modulation_order
        (True, 4)
        """
        names, blocks = ("size", "base_graph"), self.blocks
        kept = {name: [block and getattr(block, name) for block in blocks] for name in names}
        return self.replace(**kept | changes)

    def _carry_over(self, name: str, num_ues: int) -> Any:
        """A setting as the constructor would take it for another group."""
        values, same_count = getattr(self, name), num_ues == len(self.mcs)
        if checks.is_traced(values):
            if same_count or (name == "n_id" and len(self.mcs) == 1):
                return values
            problem = "is traced"
        else:
            rows = np.reshape(np.asarray(values), (-1, len(self.mcs)))
            if name == "rnti" and (rows == np.arange(1, len(self.mcs) + 1)).all():
                return None
            # What only repeats over the old group's batch must not bind the new one to it.
            values = rows[0] if (rows == rows[:1]).all() and len(rows) else np.asarray(values)
            if same_count:
                return values.tolist()
            if (rows == rows[:, :1]).all():
                return values[..., :1].tolist()
            problem = f"differs between them, {values.tolist()}"
        raise ValueError(
            f"the group changes from {len(self.mcs)} to {num_ues} UEs, but {name} {problem}; "
            f"pass {name} to replace as well"
        )


def check_pusch(pusch: Any) -> None:
    checks.instance("pusch", pusch, Pusch, "build one with nr.Pusch(group, mcs)")


def transmissions_of(pusch: Pusch, batch: tuple[int, ...]) -> tuple[Transmission, ...]:
    """Each UE's identities and version, broadcast to a batch."""
    xp: Any = jnp if checks.is_traced(pusch) else np
    columns = [xp.asarray(x, np.int32) for x in (pusch.rnti, pusch.n_id, pusch.rv)]
    return tuple(
        Transmission(*(xp.broadcast_to(x[..., ue], batch) for x in columns))
        for ue in range(len(pusch.rv))
    )


def block_sizes(pusch: Pusch) -> tuple[int, ...]:
    """0 for a UE without data."""
    return tuple(form_of(pusch).contents.blocks["size"].tolist())


def control_sizes(pusch: Pusch, part: str) -> tuple[int, ...]:
    return tuple(getattr(uci, f"num_{part}_bits", 0) for uci in pusch.uci)


def form_of(pusch: Pusch) -> Form:
    return Form.of(pusch.group, cut_pusch(pusch), ue_columns(pusch))


def ue_columns(pusch: Pusch) -> dict[str, Any]:
    """The static columns of its UEs in a slot's table. Features that none uses are left out."""
    names = "mcs", "rv", "overhead", "size", "base_graph", "lbrm_size"
    columns = {name: [x or 0 for x in getattr(pusch, name)] for name in names}
    columns["mcs_table"] = [MCS_TABLES.index(table) for table in pusch.mcs_table]
    return columns | _feature_columns(pusch)


def _feature_columns(pusch: Pusch) -> dict[str, list[int]]:
    rows: list[dict[str, int]] = [{} for _ in pusch.mcs]
    for ue, row in enumerate(rows):
        uci, ptrs, tpmi = pusch.uci[ue], pusch.ptrs[ue], pusch.tpmi[ue]
        if (uci and uci.num_ack_bits + uci.num_csi1_bits) or not pusch.has_data[ue]:
            row |= uci_columns(uci or Uci()) | {"has_data": int(pusch.has_data[ue])}
        if ptrs:
            row |= ptrs_columns(ptrs)
        if pusch.pi2_bpsk[ue]:
            row |= {"pi2_bpsk": 1}
        if tpmi is not None:
            row |= {"tpmi": tpmi, "num_antenna_ports": pusch.num_antenna_ports[ue] or 1}
        elif pusch.num_antenna_ports[ue] not in (None, 1, layers_of_ues(pusch.group)[ue]):
            raise ValueError(f"num_antenna_ports={pusch.num_antenna_ports[ue]} needs a tpmi")
    used = [name for name in UNUSED if any(name in row for row in rows)]
    return {name: [row.get(name, UNUSED[name]) for row in rows] for name in used}


def cut_pusch(pusch: Pusch) -> list[Piece]:
    return cut_pieces(pusch.group, pusch.second_hop_prb is not None, pusch.prb_mask)


def _plain_blocks(pusch: Pusch) -> list[TransportBlock]:
    """As if they had all the data elements to themselves."""
    group, names = (
        pusch.group,
        ("mcs_table", "pi2_bpsk", "overhead", "lbrm_size", "size", "base_graph"),
    )
    elements_per_prb = int(resources_of(group).data_per_prb(count_ones))
    return [
        TransportBlock.from_mcs(
            pusch.mcs[ue],
            sum(pusch.prb_mask) if pusch.prb_mask else group.num_prb,
            num_layers=num_layers,
            elements_per_prb=elements_per_prb,
            transform_precoding=group.dmrs.transform_precoding,
            **{name: getattr(pusch, name)[ue] for name in names},
        )
        for ue, num_layers in enumerate(layers_of_ues(group))
    ]
