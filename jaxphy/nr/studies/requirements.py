"""The PUSCH requirements of TS 38.104 §8.2, and their reference channels."""

import dataclasses
import functools
import re
from collections.abc import Iterable
from typing import Any

from jaxphy._core.struct import printable
from jaxphy._files.tables import table
from jaxphy.nr.control.uci import Uci
from jaxphy.nr.grid.dmrs import Dmrs
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.slot.pusch import Pusch

_CSI_OFFSET = 6.25


@printable
@dataclasses.dataclass(frozen=True)
class Requirement:
    """A row of the standard: at `snr_db`, a receiver must reach `metric`.

    Attributes:
        table: Its number in TS 38.104.
        frc: The fixed reference channel, which is what is sent.
        subcarrier_spacing: In Hz.
        channel: The propagation conditions, as a name that `sample_channel` takes.
        num_antennas: At the receiver.
        num_csi1_bits, num_csi2_bits: The control information that is sent with the data.
        metric: "throughput_70%", or an error rate such as "bler_0.001%" or "csi1_bler_0.1%".
        snr_db: That of all layers together at one antenna.
    """

    table: str
    frc: str
    subcarrier_spacing: float
    channel: str
    num_antennas: int
    num_csi1_bits: int
    num_csi2_bits: int
    metric: str
    snr_db: float

    @property
    def pusch(self) -> Pusch:
        """The reference channel, with this row's control information."""
        if not self.num_csi1_bits:
            return reference_channel(self.frc)
        sizes = {"num_csi1_bits": self.num_csi1_bits, "num_csi2_bits": self.num_csi2_bits}
        uci = Uci(**sizes, beta_csi1=_CSI_OFFSET, beta_csi2=_CSI_OFFSET, alpha=1.0)
        return reference_channel(self.frc).replace(uci=uci)


def reference_channel(frc: str) -> Pusch:
    """A fixed reference channel of TS 38.104 Annex A. `requirements` has its spacing.

    >>> reference_channel("G-FR1-A4-14").blocks[0].size
    100392
    """
    (name,) = _check_names("frc", [frc])
    row = next(row for row in _rows() if row["frc"] == name)
    dmrs = Dmrs((2, 11), transform_precoding=row["transform_precoding"] == "1")
    group = UeGroup(dmrs, int(row["num_prb"]), ports=range(int(row["num_layers"])))
    mcs_table: Any = row["mcs_table"]
    return Pusch(group, int(row["mcs"]), mcs_table=mcs_table)


def requirements(
    *,
    table: str | Iterable[str] | None = None,
    frc: str | Iterable[str] | None = None,
    num_antennas: int | Iterable[int] | None = None,
) -> tuple[Requirement, ...]:
    """The 41 rows that jaxphy has, or those that match one or several values of each keyword.

    >>> [row.snr_db for row in requirements(frc="A3-31")]
    [-2.4, -5.7, -8.5]
    """
    given = {"table": table, "frc": frc, "num_antennas": num_antennas}
    chosen = {name: _check_names(name, x) for name, x in given.items() if x is not None}
    rows = [row for row in _rows() if all(row[name] in x for name, x in chosen.items())]
    if not rows:
        wanted = " and ".join(f"{name} {' or '.join(x)}" for name, x in chosen.items())
        raise ValueError(f"no requirement has {wanted}")
    return tuple(
        Requirement(
            row["table"],
            row["frc"],
            1e3 * float(row["subcarrier_spacing_khz"]),
            row["channel"],
            int(row["num_antennas"]),
            int(row["num_csi1_bits"]),
            int(row["num_csi2_bits"]),
            row["metric"],
            float(row["snr_db"]),
        )
        for row in rows
    )


_rows = functools.partial(table, __package__, "pusch_requirements")


def _check_names(column: str, given: Any) -> list[str]:
    """As the table spells them."""
    known = {_plain(row[column]): row[column] for row in _rows()}
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for value in values:
        if _plain(value) not in known:
            raise ValueError(f"{column} must be one of {', '.join(known.values())}, got {value!r}")
    return [known[_plain(value)] for value in values]


def _plain(name: Any) -> str:
    return re.sub("^(G-)?FR1-|^TABLE *", "", str(name).strip().upper())
