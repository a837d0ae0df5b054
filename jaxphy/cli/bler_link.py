"""From the flags of `jaxphy bler` to what is sent, and through what."""

import re
from pathlib import Path
from typing import Any

from jaxphy import nr
from jaxphy.cli.numbers import for_each_ue, numbers, series
from jaxphy.nr.channels.senders import check_channel, count_antennas
from jaxphy.nr.files.channels import load_channel

Flags = dict[str, Any]

_DEFAULT_CHANNEL, _DEFAULT_DOPPLER = "TDL-B100", 100.0
_OF_THE_UE = "power_db", "timing_offset", "frequency_offset", "linewidth"
_OF_THE_MODEL = "delay_spread", "doppler"
# The flags that only some kinds of channel take.
_TAKEN = {
    "TDL": ("delay_spread", "doppler", "correlation"),
    "fixed": ("doppler", "correlation"),
    "CDL": ("delay_spread", "doppler", "gnb_array"),
    "HST": ("doppler",),
    "AWGN": (),
    "file": (),
}


def layers_from(flags: Flags) -> list[int]:
    is_precoded = flags["transform_precoding"]
    text = flags["layers"] or ("1" if is_precoded else "2")
    layers_per_ue = numbers("--layers", text, int)
    if is_precoded and max(layers_per_ue) > 1:
        raise ValueError(f"--transform-precoding takes one layer a UE, got --layers {text}")
    if not all(1 <= count <= 4 for count in layers_per_ue) or sum(layers_per_ue) > 8:
        raise ValueError(f"--layers must be 1 to 4 for each UE, and at most 8 in all, got {text}")
    return layers_per_ue


def puschs_from(flags: Flags, layers_per_ue: list[int]) -> list[nr.Pusch]:
    """One for each size and MCS."""
    text, num_layers = flags["mcs"], sum(layers_per_ue)
    schemes = [numbers("--mcs", part, int) for part in text.split("/") if ":" not in text]
    schemes = schemes or [[index] for index in series("--mcs", text, int)]
    if any(len(own) not in (1, len(layers_per_ue)) for own in schemes):
        raise ValueError(
            f"--mcs must be one index, or one for each UE of --layers "
            f"{','.join(map(str, layers_per_ue))}; to compare several, write 4/10/16 or 4:16:6"
        )
    length = 1 if num_layers <= 4 else 2
    symbols = nr.dmrs_symbols(length=length)
    if flags["dmrs_symbols"] is not None:
        symbols = tuple(numbers("--dmrs-symbols", flags["dmrs_symbols"], int))
    dmrs = nr.Dmrs(symbols, length, transform_precoding=flags["transform_precoding"])
    groups = [
        nr.UeGroup(dmrs, num_prb, ports=range(num_layers), layers_per_ue=layers_per_ue)
        for num_prb in dict.fromkeys(series("--num-prb", flags["num_prb"].replace("/", ","), int))
    ]
    schemes = [list(own) for own in dict.fromkeys(map(tuple, schemes))]
    return [nr.Pusch(x, own, mcs_table=flags["mcs_table"]) for x in groups for own in schemes]


def channels_from(flags: Flags, layers_per_ue: list[int]) -> list[nr.UeChannel]:
    """One for each UE, or one for all if they are alike."""
    sources = [_flag(name) for name in ("channel", "channel_file", "delays_ns") if flags[name]]
    if len(sources) > 1:
        raise ValueError(f"{' and '.join(sources)} each give a channel; pass one of them")
    if bool(flags["delays_ns"]) != bool(flags["powers_db"]):
        raise ValueError("--delays-ns and --powers-db go together")
    columns = {
        name: numbers(_flag(name), flags[name], float) if flags[name] else [None]
        for name in (*_OF_THE_MODEL, *_OF_THE_UE)
    } | {"channel": (flags["channel"] or _DEFAULT_CHANNEL).split(",")}
    count = len(layers_per_ue) if max(map(len, columns.values())) > 1 else 1
    each = zip(*(for_each_ue(_flag(name), x, count) for name, x in columns.items()), strict=True)
    ues = [flags | dict(zip(columns, values, strict=True)) for values in each]
    if flags["channel_file"] and count > 1:
        raise ValueError("--channel-file holds the channel of all UEs, so give each flag one value")
    taken = {name for ue in ues for name in _TAKEN[_kind(ue)]}
    for name in {name for names in _TAKEN.values() for name in names if flags[name]} - taken:
        raise ValueError(f"{_flag(name)} does not apply to {describe_channel(flags)}")
    return [
        nr.UeChannel(
            _model(ue, layers_per_ue),
            **{name: ue[name] for name in _OF_THE_UE if ue[name] is not None},
        )
        for ue in ues
    ]


def interferers_from(flags: Flags, channel: nr.UeChannel) -> list[nr.Interferer]:
    """Each on a draw of its own from the first UE's model."""
    if not flags["interferer_db"]:
        return []
    if flags["channel_file"]:
        raise ValueError("--channel-file holds no channel for --interferer-db")
    powers = numbers("--interferer-db", flags["interferer_db"], float)
    return [nr.Interferer(channel.channel, power_db) for power_db in powers]


def describe_channel(flags: Flags) -> str:
    if flags["channel_file"]:
        return Path(flags["channel_file"]).name
    return "a delay profile" if flags["delays_ns"] else flags["channel"] or _DEFAULT_CHANNEL


def title_from(flags: Flags, layers_per_ue: list[int], channels: list[nr.UeChannel]) -> str:
    senders = check_channel(channels if len(channels) > 1 else channels[0], tuple(layers_per_ue))
    parts = [
        f"{flags['num_prb']} PRBs",
        "1 layer" if layers_per_ue == [1] else f"{'+'.join(map(str, layers_per_ue))} layers",
        f"{count_antennas(flags['num_antennas'], senders)} antennas",
        f"MCS {flags['mcs']}",
        describe_channel(flags),
    ]
    for name, scale, unit in (("delay_spread", 1e9, "ns"), ("doppler", 1, "Hz")):
        values = (getattr(own.channel, name, None) for own in channels)
        if texts := [f"{scale * float(value):g}" for value in values if value is not None]:
            parts.append(f"{' and '.join(texts)} {unit}")
    return ", ".join(parts)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _kind(ue: Flags) -> str:
    if ue["channel_file"]:
        return "file"
    if re.match(r"\s*TDL[-_ ]?[A-E]\d", ue["channel"].upper()):
        return "fixed"
    if found := re.match(r"\s*(TDL|CDL|HST(?=-?[13]\s*$)|AWGN\s*$)", ue["channel"].upper()):
        return found[1].strip()
    raise ValueError(
        "--channel must be AWGN, TDL-A to TDL-E, a fixed profile such as TDLC300-100, CDL-A to "
        f"CDL-E, HST1 or HST3, got {ue['channel']!r}"
    )


def _model(ue: Flags, layers_per_ue: list[int]) -> Any:
    kind, name, doppler = _kind(ue), ue["channel"].strip(), ue["doppler"]
    if kind == "file":
        model = load_channel(ue["channel_file"])
        if (ports := getattr(model, "ports_per_ue", None)) and list(ports) != layers_per_ue:
            raise ValueError(f"{ue['channel_file']} needs --layers {','.join(map(str, ports))}")
        return model
    if kind == "AWGN":
        return nr.AwgnChannel()
    if kind == "HST":
        if doppler is None:
            raise ValueError(f"--channel {name} needs --doppler, such as 2334 for 350 km/h")
        return nr.TrainChannel(int(name[-1]), doppler=doppler)
    if doppler is None and not re.search(r"\d[-_]\d", name):
        doppler = _DEFAULT_DOPPLER
    if kind != "fixed" and ue["delay_spread"] is None:
        raise ValueError(f"--channel {name} needs --delay-spread, such as 300e-9")
    if kind == "CDL":
        return nr.CdlChannel(name, ue["delay_spread"], doppler=doppler, gnb_array=_array(ue))
    if ue["delays_ns"]:
        delays = [1e-9 * delay for delay in numbers("--delays-ns", ue["delays_ns"], float)]
        name = nr.DelayProfile(delays, numbers("--powers-db", ue["powers_db"], float))
    spread = ue["delay_spread"] if kind == "TDL" else None
    return nr.TdlChannel(name, spread, doppler=doppler, correlation=ue["correlation"])


def _array(flags: Flags) -> nr.PanelArray | None:
    if not (text := flags["gnb_array"]):
        return None
    size, *words = (part.strip() for part in text.split(","))
    if not (found := re.fullmatch(r"(\d+)[x×](\d+)", size.lower())) or len(words) > 2:
        raise ValueError(
            f"--gnb-array must be ROWSxCOLUMNS[,POLARISATION[,PATTERN]], such as 2x4,cross,38.901, "
            f"got {text!r}"
        )
    return nr.PanelArray(int(found[1]), int(found[2]), *words)
