"""Running `jaxphy decode`, and what it prints."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxphy._core.progress import progress_bar
from jaxphy._files.text import printable
from jaxphy.cli.decode_setup import Job
from jaxphy.cli.estimate_report import print_allocation
from jaxphy.cli.outputs import save_plot, warn
from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.files.decoded import Row, write_decoded
from jaxphy.nr.recording.decoding import Attempt
from jaxphy.nr.recording.resampling import ratio_of
from jaxphy.plot import decoded_slot

_MAX_PRINTED_BYTES = 64  # of a block that is also saved


def run(job: Job, out: Path | None, plot: Path | None) -> None:
    for warning in job.warnings:
        warn(warning)
    rows: list[Row] = []
    shown: Attempt | None = None
    with progress_bar(job.is_list or sys.stderr.isatty()) as bar:
        task = bar.add_task("grants", total=len(job.decoder.grants))
        for attempt in job.attempts(
            lambda share: bar.update(task, description=f"searching: {share:.0%}")
        ):
            rows += _rows_of(attempt, job)
            if attempt.grid is not None and (shown is None or attempt.grant < shown.grant):
                shown = attempt
            bar.update(task, advance=1, description="grants")
    rows.sort(key=lambda row: row.grant)
    if out:
        write_decoded(out, rows, as_list=job.is_list)
    if plot and shown:
        received = job.decoder.receive(shown.grant, shown.grid)
        save_plot(plot, decoded_slot, received, shown.synchronization, job.carrier)
    elif plot:
        plot = None
        warn("nothing was drawn, as the file holds no grant's slot")

    if not job.is_list:
        print_allocation(job.decoder.grants[0].group)
    for row in rows:
        print(*_lines(row, job, _MAX_PRINTED_BYTES if out else None), sep="\n  ")
    if job.is_list:
        print(f"CRC ok: {sum(row.outcome.crc_ok for row in rows)} of {len(rows)}")
    causes = {row.outcome.diagnosis.cause if row.outcome.diagnosis else None for row in rows}
    if job.carrier and not job.carrier.frequency and "no crc" in causes and None not in causes:
        warn("a UE turns each symbol by its carrier's phase; pass --carrier-frequency to undo that")
    for path in filter(None, (out, plot)):
        print(f"Saved {printable(path)}")


def _rows_of(attempt: Attempt, job: Job) -> list[Row]:
    pusch, found, start = job.decoder.grants[attempt.grant], attempt.synchronization, math.nan
    if found and job.carrier and job.sample_rate and (attempt.num_passed or found.detected):
        start = float(int(found.start) / ratio_of(job.sample_rate, job.carrier.sample_rate))
    rntis, slot_number = pusch.rnti.tolist(), int(pusch.group.slot_number)
    return [
        Row(attempt.grant, ue, rntis[ue], slot_number, start, outcome)
        for ue, outcome in enumerate(attempt.outcomes)
    ]


def _lines(row: Row, job: Job, max_bytes: int | None) -> Iterator[str]:
    outcome = row.outcome
    who = (
        f"Grant {row.grant}, slot {row.slot_number}, " * job.is_list
        + f"UE {row.ue}, RNTI {row.rnti}"
    )
    facts = ["CRC ok" if outcome.crc_ok else "CRC failed"]
    if not outcome.diagnosis or outcome.diagnosis.cause == "no crc":
        facts += [
            f"SINR {outcome.sinr_db:.1f} dB",
            f"frequency offset {outcome.frequency_offset:z.0f} Hz",
            f"delay {1e6 * outcome.timing_advance:z.2f} µs",
        ]
    if not math.isnan(row.slot_start):
        facts.append(f"slot starts at sample {row.slot_start:z.0f}")
    yield f"{who}: {', '.join(facts)}"
    if outcome.diagnosis:
        yield outcome.diagnosis.message
    elif len(data := np.packbits(outcome.bits["tb"]).tobytes()):
        cut = data[:max_bytes]
        yield f"{len(data)} bytes: {cut.hex()}{'...' * (cut != data)}"
    for part in PARTS:
        if len(bits := outcome.bits[part]):
            yield f"{part.upper()}: {''.join(map(str, bits)) if outcome.uci_ok[part] else 'failed'}"
