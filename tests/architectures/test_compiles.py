"""Every kernel assembles for every architecture that takes it, within its shared memory."""

import ast
import subprocess
import sys

import pytest

from pallas_kernels.architectures import ARCHITECTURES, dotted
from tests.vectors import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.kernel]


def compile_for(version, *workloads):
    """In a process of its own, which the compiler may abort."""
    command = [sys.executable, "-m", "tests.architectures.compiler", version, *workloads]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def kernels_in_the_source():
    """The name in each `launch.run`. A function that passes a name on has it from its callers."""
    names = []
    for path in (ROOT / "pallas_kernels").rglob("*.py"):
        calls = [x for x in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(x, ast.Call)]
        given = [k.value for call in calls for k in call.keywords if k.arg == "name"]
        named = [value.value for value in given if isinstance(value, ast.Constant)]
        launches = [call for call in calls if ast.unparse(call.func) == "launch.run"]
        assert len(named) >= len(launches), f"{path} needs name='...' for each kernel"
        names += named if launches else []
    assert len(names) == len(set(names)), "two kernels have one name"
    return set(names)


OLDEST, *OTHERS = map(dotted, sorted(ARCHITECTURES))


@pytest.mark.parametrize("version", [pytest.param(OLDEST, marks=pytest.mark.smoke), *OTHERS])
def test_every_kernel_compiles(version):
    result = compile_for(version)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) == kernels_in_the_source(), "extend workloads.py"


def test_the_demo_compiles_for_the_oldest():
    result = compile_for(OLDEST, "demo")
    assert result.returncode == 0, result.stderr
    estimators = {"design_filters", "filter_pilots", "sum_lag_products", "invert_matrices"}
    assert set(result.stdout.split()) == estimators | {"add_moments", "follow_channel"}


@pytest.mark.parametrize(
    ("workload", "message"),
    [("hopper_only", "Cannot select"), ("too_much_shared_memory", "exceeds available shared")],
)
def test_a_kernel_that_a_card_cannot_take_is_caught(workload, message):
    result = compile_for("8.9", workload)
    assert result.returncode != 0
    assert message in result.stderr
