"""`jaxphy bler`."""

import contextlib
import math
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option

import jaxphy
from jaxphy._files.text import printable
from jaxphy.cli.outputs import PLOT_SUFFIXES, check_output, save_plot

_MAX_POINTS = 1000
# These flags do not change the counts, so a sweep resumes whatever they are.
_INCIDENTAL = ("out", "plot", "filters", "batch_size", "implementation")


def _in(panel: str, text: str, **options: Any) -> Any:
    return Option(help=text, rich_help_panel=panel, **options)


def bler(
    context: Context,
    snr_db: Annotated[str, Option(help="FIRST:LAST:STEP, or a list such as 0,2.5,5.")] = "2:8:1.5",
    estimators: Annotated[
        str, Option(help="Those to compare.")
    ] = "least_squares,mmse,auto,adaptive,true",
    filters: Annotated[Path | None, Option(help="Saved filters to compare as well.")] = None,
    num_errors: Annotated[int, Option(min=1, help="A point ends at this many errors,")] = 50,
    max_slots: Annotated[int, Option(min=1, help="or after this many slots.")] = 200,
    seed: Annotated[
        int, Option(min=0, max=2**31 - 1, help="Picks the bits, channels and noise.")
    ] = 0,
    batch_size: Annotated[int | None, Option(min=1, help="Slots in one call.")] = None,
    implementation: Annotated[str, Option(help="auto, xla or pallas.")] = "auto",
    out: Annotated[Path | None, Option(help="A CSV file, in place of standard output.")] = None,
    plot: Annotated[Path | None, Option(help="Where to save a plot.")] = None,
    num_prb: Annotated[int, _in("Transmitter", "Width of the allocation.")] = 12,
    layers: Annotated[
        str | None, _in("Transmitter", "Of each UE, such as 2,1. 2, or 1 with DFT-s-OFDM.")
    ] = None,
    mcs: Annotated[str, _in("Transmitter", "One index, or one for each UE.")] = "16",
    mcs_table: Annotated[str, _in("Transmitter", "qam64, qam256 or qam64LowSE.")] = "qam64",
    dmrs_symbols: Annotated[
        str | None, _in("Transmitter", "2,11; above 4 layers 2,3,10,11.")
    ] = None,
    transform_precoding: Annotated[bool, _in("Transmitter", "DFT-s-OFDM.")] = False,
    subcarrier_spacing_khz: Annotated[
        float | None, _in("Transmitter", "30, or that of --filters.", min=15, max=960)
    ] = None,
    channel: Annotated[str, _in("Channel", "A fixed profile, or TDL-A to TDL-E.")] = "TDL-B100",
    delay_spread: Annotated[float | None, _in("Channel", "Of TDL-A to TDL-E, in seconds.")] = None,
    doppler: Annotated[float, _in("Channel", "The largest Doppler shift, in Hz.")] = 100.0,
    timing_offset: Annotated[float, _in("Channel", "In seconds.")] = 0.0,
    frequency_offset: Annotated[float, _in("Channel", "In Hz.")] = 0.0,
    num_antennas: Annotated[int, _in("Receiver", "Receive antennas.")] = 4,
    equalizer: Annotated[str, _in("Receiver", "zf, mmse or irc.")] = "mmse",
    demapper: Annotated[str, _in("Receiver", "exact or maxlog.")] = "exact",
    num_iterations: Annotated[int, _in("Receiver", "The most for a code block.")] = 20,
    known_noise: Annotated[bool, _in("Receiver", "Tell it the noise variance.")] = False,
) -> None:
    """Measure the block error rate of channel estimators against SNR, as CSV.

    With --out, each point is saved as it ends, and the same command resumes an interrupted sweep.
    """
    for flag, path, suffixes in (("--out", out, (".csv",)), ("--plot", plot, PLOT_SUFFIXES)):
        if path:
            check_output(flag, path, suffixes, [filters])
    if layers is None:
        layers = "1" if transform_precoding else "2"
    points, layers_per_ue = _points(snr_db), _layers(layers, transform_precoding)
    num_layers, schemes = sum(layers_per_ue), _numbers("--mcs", mcs, int)
    if len(schemes) not in (1, len(layers_per_ue)):
        raise ValueError(f"--mcs must be one index, or one for each UE of --layers {layers}")

    import jax

    from jaxphy import nr
    from jaxphy.cli.bler_results import Ended, Results, signals_as_interrupts
    from jaxphy.nr.studies.arguments import ALL_ESTIMATORS
    from jaxphy.plot import bler_curves

    names = [name.strip() for name in estimators.split(",") if name.strip()]
    if not set(names) <= set(ALL_ESTIMATORS) or not (names or filters):
        raise ValueError(
            f"--estimators must list some of {','.join(ALL_ESTIMATORS)}, got {estimators!r}"
        )
    compared: dict[str, Any] = {name: name for name in names}
    if filters:
        label = f"./{filters.name}" if filters.name in ALL_ESTIMATORS else printable(filters.name)
        compared[label] = nr.load_filters(filters)

    length = 1 if num_layers <= 4 else 2
    symbols = nr.dmrs_symbols(length=length)
    if dmrs_symbols is not None:
        symbols = tuple(_numbers("--dmrs-symbols", dmrs_symbols, int))
    dmrs = nr.Dmrs(symbols, length, transform_precoding=transform_precoding)
    group = nr.UeGroup(dmrs, num_prb, ports=range(num_layers), layers_per_ue=layers_per_ue)
    pusch = nr.Pusch(group, schemes, mcs_table=mcs_table)  # type: ignore[arg-type]
    offsets = {"timing_offset": timing_offset, "frequency_offset": frequency_offset}
    tdl = nr.TdlChannel(channel, delay_spread, doppler=doppler, **offsets)
    model = f"{channel} at {delay_spread * 1e9:g} ns" if delay_spread else channel
    title = (
        f"{num_prb} PRBs, {layers.replace(',', '+')} layers, {num_antennas} antennas, MCS {mcs}, "
        f"{model}, {doppler:g} Hz"
    )

    flags = {name: value for name, value in context.params.items() if name not in _INCIDENTAL}
    tables = [x.tobytes() for x in jax.tree.leaves(compared) if not isinstance(x, str)]
    results = Results(out, (jaxphy.__version__, sorted(flags.items()), list(compared), tables))
    handlers = contextlib.ExitStack()

    def keep(curves: nr.BlerCurves) -> None:
        # Not before the first point, as a handler would have to wait for the compiler.
        handlers.enter_context(signals_as_interrupts())
        results.keep(curves)

    def conclude(write: Callable[..., None], curves: nr.BlerCurves, plot: Path | None) -> None:
        try:
            write(curves)
        finally:  # Standard output may be a terminal that has closed.
            if plot:
                save_plot(plot, bler_curves, curves, title)

    try:
        with handlers:
            curves = nr.simulate_bler(
                jax.random.key(seed),
                pusch,
                tdl,
                points,
                compared,
                num_antennas=num_antennas,
                num_errors=num_errors,
                max_slots=max_slots,
                batch_size=batch_size,
                known_noise=known_noise,
                subcarrier_spacing=subcarrier_spacing_khz and 1e3 * subcarrier_spacing_khz,
                callback=keep,
                resume=results.curves,
                equalizer=equalizer,
                demapper=demapper,
                num_iterations=num_iterations,
                implementation=implementation,
            )
    except KeyboardInterrupt as interrupt:
        if results.curves:
            # A plot that exists may show a whole sweep.
            conclude(results.break_off, results.curves, None if plot and plot.exists() else plot)
        number = interrupt.signal_number if isinstance(interrupt, Ended) else signal.SIGINT
        raise Exit(128 + number) from None
    conclude(results.finish, curves, plot)


def _numbers(flag: str, text: str, kind: type, separator: str = ",") -> list[Any]:
    try:
        return [kind(part) for part in text.split(separator)]
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise ValueError(
            f"{flag} must be {wanted} with '{separator}' between them, got {text!r}"
        ) from None


def _layers(text: str, transform_precoding: bool) -> list[int]:
    layers_per_ue = _numbers("--layers", text, int)
    if transform_precoding and max(layers_per_ue) > 1:
        raise ValueError(f"--transform-precoding takes one layer a UE, got --layers {text}")
    if not all(1 <= count <= 4 for count in layers_per_ue) or sum(layers_per_ue) > 8:
        raise ValueError(f"--layers must be 1 to 4 for each UE, and at most 8 in all, got {text}")
    return layers_per_ue


def _points(text: str) -> list[float]:
    if ":" not in text:
        return _numbers("--snr-db", text, float)
    first, last, step, *more = [*_numbers("--snr-db", text, float, ":"), math.nan]
    if len(more) != 1 or not step > 0 or not 0 <= (last - first) / step < _MAX_POINTS:
        raise ValueError(
            f"--snr-db must be FIRST:LAST:STEP, such as 0:10:2, rising through at most "
            f"{_MAX_POINTS} points, got {text!r}"
        )
    return [
        round(first + step * index, 9) for index in range(int((last - first) / step + 1e-9) + 1)
    ]
