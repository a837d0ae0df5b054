"""The SNRs that searches found, as CSV."""

from collections.abc import Sequence

from jaxphy._files.text import as_cell, csv_text
from jaxphy.nr.studies.conformance import Conformance
from jaxphy.nr.studies.search import SnrSearch

_OF_THE_ROW = "table", "frc", "num_antennas", "channel", "num_csi1_bits", "num_csi2_bits", "metric"
_MEASURED = "measured_db", "low_db", "high_db", "margin_db"


def search_csv(search: SnrSearch) -> str:
    each = zip(search.curves.estimators, search.snr_db, search.low, search.high, strict=False)
    rows = [[as_cell(label), *(f"{x:.3f}" for x in found)] for label, *found in each]
    return csv_text([["estimator", "snr_db", "low_db", "high_db"], *rows])


def conformance_csv(results: Sequence[Conformance]) -> str:
    rows = [
        [
            *(getattr(result.requirement, name) for name in (*_OF_THE_ROW, "snr_db")),
            *(f"{getattr(result, name):.2f}" for name in _MEASURED),
            result.num_slots,
            result.verdict,
        ]
        for result in results
    ]
    return csv_text([[*_OF_THE_ROW, "required_db", *_MEASURED, "slots", "verdict"], *rows])
