"""The flags that `estimate` and `decode` share: a table for each panel of `--help`."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from typer import Option

Command = TypeVar("Command", bound=Callable[..., None])

Axes = Annotated[
    str | None,
    Option(
        help="The grid's axis order. Default: antenna,symbol,subcarrier, or for a .mat that fits "
        "no other, subcarrier,symbol,antenna, which is also pyAerial's."
    ),
]
Config = Annotated[Path | None, Option(help="A JSON or TOML file of settings.")]
Implementation = Annotated[str, Option(help="auto, xla or pallas.")]


class Flag(NamedTuple):
    kind: type  # list is integers with commas between
    help: str
    aliases: tuple[str, ...] = ()


class Panel(NamedTuple):
    title: str
    flags: dict[str, Flag]


RAW_GRID = Panel(
    "Raw buffer",
    {
        "shape": Flag(list, "Read cuPHY's raw bytes, of sizes subcarrier,symbol,antenna."),
        "dtype": Flag(str, "complex_float16 (default), complex64, or complex_int8, 16 or 32."),
        "strides": Flag(list, "In elements. Default: the first axis fastest, tight or padded."),
    },
)
RAW = Panel(
    "Raw file",
    RAW_GRID.flags
    | {
        "dtype": Flag(
            str,
            "Read raw samples: complex64 or complex_int16, which the endings .cf32 and .ci16 "
            "imply. With --shape, as for estimate.",
        ),
        "num_antennas": Flag(int, "Of raw samples, interleaved sample by sample. Default 1."),
    },
)
ALLOCATION = Panel(
    "Allocation",
    {
        "dmrs_symbols": Flag(list, "The DM-RS symbols, from 0. No default."),
        "dmrs_length": Flag(int, "1 (default), or 2 for pairs."),
        "config_type": Flag(int, "DM-RS type 1 (default) or 2."),
        "num_cdm_groups_without_data": Flag(int, "Default 2."),
        "transform_precoding": Flag(bool, "DFT-s-OFDM. Default off."),
        "hopping": Flag(
            str, "Of the DM-RS: none (default), group or sequence.", ("--dmrs-hopping",)
        ),
        "ports": Flag(list, "The port of each layer. Default 0."),
        "layers_per_ue": Flag(list, "Default: one UE has them all."),
        "prg_size": Flag(int, "PRBs to a precoder. Default: all."),
        "start_prb": Flag(int, "Default: where the grid begins."),
        "num_prb": Flag(int, "Default: the rest of the grid."),
        "grid_start_prb": Flag(int, "The grid's first PRB. Default 0."),
        "start_symbol": Flag(int, "Of the PUSCH. Default 0."),
        "num_symbols": Flag(int, "Default: the rest of the slot."),
        "slot_number": Flag(int, "The slot in the frame. Default 0."),
        "n_id": Flag(list, "Scrambling identity, or one a layer. Default 0."),
        "dmrs_n_id": Flag(list, "That of the DM-RS, if it differs from --n-id."),
        "n_scid": Flag(list, "0 (default) or 1, or one a layer."),
        "subcarrier_spacing_khz": Flag(float, "Default 30."),
        "extended_cp": Flag(bool, "Slots of 12 symbols, at 60 kHz. Default off."),
        "bwp_num_prb": Flag(int, "The carrier's width, which samples and captures need."),
    },
)
FILTER = Panel(
    "Filter, for --method mmse",
    {
        "delay": Flag(str, "tracked (default) or fixed."),
        "delay_width": Flag(float, "In seconds. Default 1e-6."),
        "delay_center": Flag(float, "In seconds. Default 7/16 of the width."),
        "noise_var": Flag(float, "Relative to the channel. Default 1e-3."),
    },
)
FRONTHAUL = Panel(
    "Fronthaul capture",
    {
        "compression": Flag(
            str, "bfp or none. Default: what fits the packets, as for the next two."
        ),
        "width": Flag(int, "The bits of each I and Q."),
        "compression_header": Flag(bool, "Whether sections have a udCompHdr."),
        "source": Flag(str, "The radio unit's MAC address, if there are several."),
        "vlan": Flag(int, "Read only this VLAN."),
        "eaxc": Flag(list, "The antennas' eAxC ids. Default: all."),
        "slots": Flag(list, "FIRST,STOP: read only these of the uplink slots, counted from 0."),
        "ignore_payload_size": Flag(bool, "Go by each packet's length."),
    },
)
CODING = Panel(
    "Coding: one value, or one for each UE",
    {
        "mcs": Flag(list, "No default."),
        "mcs_table": Flag(str, "qam64 (default), qam256 or qam64LowSE; or 1, 2 or 3."),
        "rv": Flag(list, "Default 0."),
        "rnti": Flag(list, "Such as 17921 or 0x4601. Default: counting from 1."),
        "overhead": Flag(list, "xOverhead. Default 0."),
        "lbrm_size": Flag(list, "TBS_LBRM. Default: no limit."),
        "pi2_bpsk": Flag(bool, "Default off."),
        "has_data": Flag(bool, "Default on; off for control information alone."),
        "num_ack_bits": Flag(list, "Default 0."),
        "num_csi1_bits": Flag(list, "Default 0."),
        "num_csi2_bits": Flag(list, "Default 0."),
        "beta_ack": Flag(str, "The offset itself, not its index. Default 20."),
        "beta_csi1": Flag(str, "Default 6.25."),
        "beta_csi2": Flag(str, "Default 6.25."),
        "alpha": Flag(str, "The scaling that limits the UCI. Default 1."),
        "ptrs_time_density": Flag(list, "In symbols. Default: no PT-RS."),
        "ptrs_frequency_density": Flag(list, "In PRBs."),
        "ptrs_re_offset": Flag(list, "0 (default) to 3."),
        "ptrs_port": Flag(list, "The DM-RS port that it is tied to."),
        "ptrs_boost": Flag(bool, "ptrs-Power 01. Default off."),
        "tpmi": Flag(list, "The codebook's entry. Default: none."),
        "num_antenna_ports": Flag(list, "Of the codebook."),
        "second_hop_prb": Flag(int, "For all UEs. Default: no hopping."),
        "prb_mask": Flag(list, "For all UEs: 1 or 0 for each PRB. Default: all."),
    },
)
SAMPLES = Panel(
    "Samples",
    {
        "sample_rate": Flag(float, "The recording's, in Hz. It is resampled if need be."),
        "carrier_frequency": Flag(float, "The carrier's centre in Hz, for phase compensation."),
        "center_frequency": Flag(float, "Where the radio was tuned, if elsewhere."),
        "fft_size": Flag(int, "Default: one that suits the rate and the width."),
    },
)


def with_flags(*panels: Panel) -> Callable[[Command], Command]:
    """Show Typer the panels' flags in the place of a command's `**flags`. One not given is None."""

    def parameter(title: str, name: str, flag: Flag) -> inspect.Parameter:
        is_list = flag.kind is list
        option = Option(
            *((_spelled(name), *flag.aliases) if flag.aliases else ()),
            help=flag.help,
            rich_help_panel=title,
            show_default=False,
            metavar="N,N..." if is_list else None,
        )
        kind: Any = (str if is_list else flag.kind) | None
        annotation: Any = Annotated[kind, option]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        added = [parameter(title, *item) for title, flags in panels for item in flags.items()]
        command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return command

    return decorate


def given_flags(flags: dict[str, Any], *panels: Panel) -> dict[str, Any]:
    """Those of the panels that the user passed, with their lists parsed."""
    return {
        name: _integers(name, flags[name]) if flag.kind is list else flags[name]
        for panel in panels
        for name, flag in panel.flags.items()
        if flags.get(name) is not None
    }


def _spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


def _integers(name: str, text: str) -> list[int]:
    words = re.split(r"[,\s]+", text.strip().lower())
    if not all(re.fullmatch(r"-?\d+|0x[\da-f]+", word) for word in words):
        raise ValueError(
            f"{_spelled(name)} must be integers with commas between, such as 0,1, got {text!r}"
        )
    return [int(word, 16 if "x" in word else 10) for word in words]
