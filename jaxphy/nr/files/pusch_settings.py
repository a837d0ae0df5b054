"""The further keys that decoding needs: the coding of a PUSCH, and how samples were recorded."""

import dataclasses
import itertools
from typing import Annotated, Any, Literal

from msgspec import Meta

from jaxphy.nr.control.uci import Uci
from jaxphy.nr.files.settings import Integer, Integers, Prb, Settings, described, listed
from jaxphy.nr.grid.carrier import FFT_STEP, Carrier
from jaxphy.nr.grid.group import layers_of_ues
from jaxphy.nr.grid.ptrs import Ptrs
from jaxphy.nr.slot.pusch import Pusch

_TableName = Literal["qam64", "qam256", "qam64LowSE"]
Tables = Annotated[
    _TableName | list[_TableName], described("qam64, qam256 or qam64LowSE, or 1, 2 or 3")
]
Reals = Annotated[float | list[float], described("a number or a flat list of them")]
Flags = Annotated[bool | list[bool], described("true or false, or a flat list of them")]
Optionals = Annotated[int | list[int | None], described("an integer or a flat list of them")]
Rate = Annotated[float, Meta(ge=1e5, le=1e10, description="in Hz, such as 23.04e6")]
Frequency = Annotated[float, Meta(ge=0, le=1e12, description="in Hz, such as 3.5e9")]


class PuschSettings(Settings, frozen=True, kw_only=True):
    """Those of the coding come once, or once for each UE."""

    mcs: Integers
    mcs_table: Tables = "qam64"
    rv: Integers = 0
    rnti: Integers | None = None  # counting from 1
    overhead: Integers = 0
    lbrm_size: Optionals | None = None
    pi2_bpsk: Flags = False
    has_data: Flags = True
    num_ack_bits: Integers = 0
    num_csi1_bits: Integers = 0
    num_csi2_bits: Integers = 0
    beta_ack: Reals | None = None  # as in Uci, like the next three
    beta_csi1: Reals | None = None
    beta_csi2: Reals | None = None
    alpha: Reals | None = None
    ptrs_time_density: Optionals | None = None
    ptrs_frequency_density: Optionals | None = None
    ptrs_re_offset: Optionals | None = None
    ptrs_port: Optionals | None = None
    ptrs_boost: Flags = False
    tpmi: Optionals | None = None
    num_antenna_ports: Optionals | None = None
    second_hop_prb: Prb | None = None
    prb_mask: Flags | None = None

    fft_size: Integer | None = None
    sample_rate: Rate | None = None
    carrier_frequency: Frequency | None = None
    center_frequency: Frequency | None = None  # the radio's; by default the carrier's

    def pusch(self, num_grid_prb: int) -> Pusch:
        group, n_id = self.group(num_grid_prb), listed(self.n_id)
        if len(n_id) == group.num_layers:
            n_id = [n_id[end - 1] for end in itertools.accumulate(layers_of_ues(group))]
        num_ues = len(layers_of_ues(group))
        ptrs = self._arguments(Ptrs, "ptrs_", num_ues)
        return Pusch(
            group,
            self.mcs,
            mcs_table=self.mcs_table,
            rv=self.rv,
            overhead=self.overhead,
            lbrm_size=self.lbrm_size,
            uci=[Uci(**given) for given in self._arguments(Uci, "", num_ues)],
            has_data=self.has_data,
            ptrs=[
                Ptrs(**x) if x.get("time_density") or x.get("frequency_density") else None
                for x in ptrs
            ],
            pi2_bpsk=self.pi2_bpsk,
            tpmi=self.tpmi,
            num_antenna_ports=self.num_antenna_ports,
            prb_mask=None if self.prb_mask is None else listed(self.prb_mask),
            second_hop_prb=self.second_hop_prb,
            rnti=None if self.rnti is None else self._for_each_ue("rnti", num_ues),
            n_id=n_id,
        )

    def _for_each_ue(self, key: str, num_ues: int) -> list[Any]:
        values = listed(getattr(self, key))
        if len(values) not in (1, num_ues):
            raise ValueError(
                f"{key} must be one number without separators, or one for each UE, got {values} "
                f"for {num_ues}; layers_per_ue sets the UEs"
            )
        return values * (num_ues // len(values))

    def _arguments(self, kind: type, prefix: str, num_ues: int) -> list[dict[str, Any]]:
        """Those of `kind` that are given, for each UE."""
        names = [field.name for field in dataclasses.fields(kind)]
        rows = zip(*(self._for_each_ue(prefix + name, num_ues) for name in names), strict=True)
        return [{n: x for n, x in zip(names, row, strict=True) if x is not None} for row in rows]

    def carrier(self) -> Carrier:
        """Without `fft_size`, the one that needs no resampling, if there is one."""
        if self.bwp_num_prb is None:
            raise ValueError(
                "samples need the carrier's width in PRBs; pass --bwp-num-prb, such as 51"
            )
        frequency = (
            self.carrier_frequency if self.carrier_frequency is not None else self.center_frequency
        )
        if 0 < (frequency or 0) < 1e6:
            raise ValueError(f"carrier_frequency must be in Hz, such as 3.5e9, got {frequency:g}")
        carrier = Carrier(
            self.subcarrier_spacing,
            self.bwp_num_prb,
            self.fft_size,
            frequency or 0.0,
            self.extended_cp,
        )
        size = (self.sample_rate or 0) / self.subcarrier_spacing
        if (
            self.fft_size is None
            and size % FFT_STEP == 0
            and carrier.num_subcarriers < size < 2 * carrier.fft_size
        ):
            return carrier.replace(fft_size=int(size))
        return carrier
