"""A pytest plugin that chooses the tests. What does not apply is deselected, and a skip fails."""

import os
import sys

import jax
import pytest

from pallas_kernels import gpus
from tests.tracing import KNOWN_JAX

# Only the version may leave kernels out. If Mosaic GPU stops importing, their tests fail.
JAX_HAS_KERNELS = jax.__version_info__ >= (0, 11, 2)
MISSING_VECTORS = "is only in the full set of vectors"
# These have the longest tests. Begun late, one would leave the other workers idle at the end.
FIRST = ("tests/architectures/", "tests/nr/adaptive/", "tests/test_package.py")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run what takes long on a CPU")


def pytest_ignore_collect(collection_path):
    possible = {
        "test_lanes.py": JAX_HAS_KERNELS,
        "test_tracing.py": jax.__version_info__ == KNOWN_JAX,
        "architectures": sys.platform == "linux",
    }
    return not possible.get(collection_path.name, True) or None


def applies(item):
    marks = {mark.name for mark in item.iter_markers()}
    is_interpreted = "interpreter" in item.name
    is_long = "slow" in marks or ("thorough" in marks and is_interpreted)
    return not (
        (is_long and not item.config.getoption("thorough"))
        or ("repeats" in marks and is_interpreted)
        or ("kernel" in marks and not JAX_HAS_KERNELS)
        or ("gpu" in marks and not gpus.visible_gpus())
        or ("no_gpu" in marks and gpus.visible_gpus())
    )


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: not item.nodeid.startswith(FIRST))


def fail_if_skipped(report):
    if report.skipped:
        reason = str(report.longrepr)
        if os.environ.get("JAXPHY_REQUIRE_VECTORS") or MISSING_VECTORS not in reason:
            report.outcome, report.longrepr = "failed", f"unexpected skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))
