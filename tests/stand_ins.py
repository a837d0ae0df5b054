"""A stand-in for the radio of a study, which then compiles nothing."""

from jaxphy.nr.studies.pipelines import Pipelines


def replace_radio(monkeypatch, is_wrong):
    """`is_wrong(snr_db, lanes, cases, receiver)` gives `[lane, ue]`."""

    def run(self, case, estimator, snr_db, lanes, memory):
        return is_wrong(snr_db, lanes, self._cases, self._fixed[case].receiver), memory

    monkeypatch.setattr(Pipelines, "compile", lambda *_: None)
    monkeypatch.setattr(Pipelines, "blank", lambda *_: None)
    monkeypatch.setattr(Pipelines, "run", run)
