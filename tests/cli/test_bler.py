import csv
from pathlib import Path

import pytest

from jaxphy import nr


@pytest.mark.slow
def test_a_sweep_of_two_ues_writes_csv_and_a_plot(jaxphy):
    nr.save_filters("mine.npz", nr.design_filters(delay_width=2e-6))
    status, out, err = jaxphy(
        "bler --snr-db=-20:30:50 --estimators least_squares --filters mine.npz --num-prb 1 "
        "--layers 1,1 --mcs 4,12 --num-errors 3 --max-slots 8 --out b.csv --plot b.png"
    )
    assert (status, out) == (0, "")
    assert "4/4" in err
    rows = [row[:5] for row in csv.reader(Path("b.csv").read_text().splitlines())]
    assert rows[1:] == [
        [name, snr, ue, *counts]
        for name in ("least_squares", "mine.npz")
        for snr, counts in (("-20", "33"), ("30", "80"))
        for ue in "01"
    ]
    assert Path("b.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--snr-db 0:10", "FIRST:LAST:STEP"),
        ("--snr-db 10:0:1", "FIRST:LAST:STEP"),
        ("--snr-db 0:1:0", "FIRST:LAST:STEP"),
        ("--snr-db 1;2", "must be numbers"),
        ("--estimators ls", "least_squares,mmse"),
        ("--layers 4,4,4", "at most 8"),
        ("--mcs 4,5", "each UE of --layers 2"),
        ("--mcs 40", "mcs must be in"),
        ("--channel TDL-C", "--delay-spread"),
        ("--transform-precoding --layers 2", "one layer a UE, got --layers 2"),
        ("--layers 5", "1 to 4 for each UE"),
        ("--batch-size 10000000 --max-slots 1000000000", "batch_size 10,000,000 needs at least"),
        ("--out b.txt", "must end in .csv"),
        ("--filters missing.npz", "missing.npz"),
        ("--implementation cuda --estimators true", "implementation must be"),
        ("--equalizer ml", "equalizer must be"),
        ("--num-iterations 0 --estimators true", "num_iterations"),
    ],
)
@pytest.mark.smoke
def test_a_mistake_gets_one_line(jaxphy, flags, message):
    status, out, err = jaxphy(f"bler {flags}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
