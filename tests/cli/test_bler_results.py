"""No end of `jaxphy bler` loses a finished point. A stand-in does the sweeping."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxphy import nr
from tests.vectors import ROOT

COMMAND = "bler --snr-db 0,1,2 --estimators true --out b.csv"


@pytest.fixture
def sweep(monkeypatch):
    """Gets the signal `sweep.ending` before its last point, and lists the points that it ran."""

    def simulate(key, pusch, channel, snr_db, estimators, *, max_slots, callback, resume, **_):
        points = snr_db
        slots = np.zeros((1, len(points)), int)
        if resume:
            slots[:, : len(resume.snr_db)] = resume.num_slots
        for index, point in enumerate(points):
            if not slots[0, index]:
                if index == len(points) - 1 and simulate.ending:
                    simulate.on_disk = {path.name: path.read_text() for path in Path().iterdir()}
                    os.kill(os.getpid(), simulate.ending)
                simulate.ran.append(point)
                slots[0, index] = max_slots
            curves = nr.BlerCurves(
                tuple(estimators), np.array(points), +slots, slots[..., None] // 2
            )
            callback(curves)
        return curves

    simulate.ending, simulate.ran = None, []
    monkeypatch.setattr(nr, "simulate_bler", simulate)
    # A shell's background jobs and nohup start with these ignored.
    defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: signal.SIG_DFL}
    before = {number: signal.signal(number, handler) for number, handler in defaults.items()}
    yield simulate
    for number, handler in before.items():
        signal.signal(number, handler)


def points_in(path):
    return nr.load_bler(path).snr_db.tolist()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.smoke
def test_each_point_is_kept_as_it_ends_and_the_same_command_resumes(jaxphy, sweep, ending):
    sweep.ending = ending
    status, _, error = jaxphy(COMMAND)
    assert (status, "run again to resume" in error) == (128 + ending, True)
    assert points_in("b.csv") == [0, 1]
    assert sweep.on_disk["b.csv"] == Path("b.csv").read_text()  # So SIGKILL loses nothing either.
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

    sweep.ending = None
    assert jaxphy(f"{COMMAND} --batch-size 3")[0] == 0
    assert sweep.ran == points_in("b.csv") == [0, 1, 2]
    assert os.listdir() == ["b.csv"]


def test_without_a_file_the_finished_points_are_printed(jaxphy, sweep):
    sweep.ending = signal.SIGTERM
    status, output, _ = jaxphy("bler --snr-db 0:0.3:0.1 --estimators true --transform-precoding")
    assert status == 143
    assert [row.split(",")[1] for row in output.splitlines()] == ["snr_db", "0", "0.1", "0.2"]


def test_nohup_is_respected(jaxphy, sweep):
    sweep.ending = signal.SIGHUP
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert jaxphy(COMMAND)[0] == 0


def test_an_earlier_result_outlives_an_interrupted_sweep_and_a_whole_one(jaxphy, sweep):
    jaxphy(f"{COMMAND} --max-slots 8 --plot b.svg")
    earlier = {name: Path(name).read_bytes() for name in ("b.csv", "b.svg")}
    sweep.ending = signal.SIGINT
    jaxphy(f"{COMMAND} --plot b.svg")
    assert {name: Path(name).read_bytes() for name in earlier} == earlier
    (partial,) = Path().glob("b.partial-*.csv")
    assert points_in(partial) == [0, 1]

    sweep.ending, sweep.ran = None, []
    _, _, error = jaxphy(f"{COMMAND} --max-slots 30")
    assert sweep.ran == [0, 1, 2]  # Other settings neither use those points nor remove them.
    assert points_in(partial) == [0, 1]
    assert nr.load_bler("b.csv").num_slots.tolist() == [[30] * 3]
    assert Path("b.csv.1.bak").read_bytes() == earlier["b.csv"]
    assert "b.csv.1.bak" in error


def test_results_that_cannot_be_saved_are_printed(jaxphy, sweep, monkeypatch):
    def fill_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_disk)
    status, output, error = jaxphy(COMMAND)
    assert (status, "true,0,0,200,100" in output, "No space" in error) == (2, True, True)


@pytest.mark.parametrize(
    ("name", "label"), [("=1+1", "'=1+1"), ("a\x1bc.npz", r"a\x1bc.npz"), ("true", "./true")]
)
def test_a_files_name_stays_text(jaxphy, sweep, filters, name, label):
    nr.save_filters(name, filters)
    _, output, _ = jaxphy(f"bler --snr-db 0 --estimators , --filters {name}")
    assert output.splitlines()[1].startswith(f"{label},0,")


@pytest.mark.slow
def test_a_terminal_that_closes_costs_no_point(monkeypatch, tmp_path):
    """Writes to it fail from then on, those of the progress bar too."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("TERM", "xterm")
    # At 40 dB no block is lost, so that point would go on for hours.
    flags = "--snr-db=-30,40 --estimators true --num-prb 1 --mcs 0 --max-slots 100000000"
    command = [sys.executable, "-m", "jaxphy", "bler", *flags.split(), "--plot", "b.svg"]
    screen, terminal = pty.openpty()
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with open("b.csv", "w") as out, subprocess.Popen(command, stdout=out, stderr=terminal) as job:
        signal.signal(signal.SIGHUP, before)
        os.close(terminal)
        try:
            shown = b""
            while b"at 40 dB" not in shown:
                shown += os.read(screen, 4096)
            os.close(screen)
            job.send_signal(signal.SIGHUP)
            assert job.wait(timeout=300) == 129
        finally:
            job.kill()
    assert points_in("b.csv") == [-30]
    assert Path("b.svg").exists()
