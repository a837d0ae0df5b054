"""The suite cannot pass by leaving tests out."""

import os
import subprocess
import sys

from tests.vectors import ROOT


def test_a_skip_fails(tmp_path):
    (tmp_path / "test_one.py").write_text("import pytest\ndef test(): pytest.skip('because')")
    (tmp_path / "test_all.py").write_text("import pytest\npytest.importorskip('no_such_module')")
    command = ["pytest", "-p", "tests.selection", "--continue-on-collection-errors"]
    result = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert "1 failed, 1 error" in result.stdout
