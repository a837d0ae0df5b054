"""The project as a whole: its imports, examples, notebooks and benchmarks."""

import ast
import collections
import graphlib
import os
import re
import subprocess
import sys

import pytest

from benchmarks import (
    adaptive,
    cuckoo_filter,
    estimation,
    fixed_point,
    layouts,
    ldpc,
    ofdm,
    radio_samples,
    receiver,
    slots,
    trigger_search,
    trigger_stream,
    trigger_workloads,
    workloads,
)
from jaxphy import nr, trigger
from tests.vectors import ROOT

# A package may import from the layers after its own.
LAYERS = [
    ["jaxphy.cli"],
    ["jaxphy.plot"],
    ["jaxphy.nr", "jaxphy.trigger", "jaxphy.cuckoo"],
    ["jaxphy.fixed", "jaxphy.tensor"],
    ["jaxphy._core", "jaxphy._files"],
    ["pallas_kernels"],
]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if page.exists()]
SETUP = "from tests.compiler_settings import set_up_child; set_up_child()"


def imports_of(package):
    for path in ROOT.joinpath(*package.split(".")).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_run_one_way():
    for depth, layer in enumerate(LAYERS):
        above = [package for earlier in LAYERS[:depth] for package in earlier]
        for package in layer:
            banned = tuple(other for other in above + layer if other != package)
            assert [pair for pair in imports_of(package) if pair[1].startswith(banned)] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = collections.defaultdict(set)
    for path, name in [*imports_of("jaxphy"), *imports_of("pallas_kernels")]:
        for module in (name, name.rpartition(".")[0]):
            if (target := ROOT.joinpath(*module.split(".")).with_suffix(".py")).is_file():
                graph[path].add(target)
    assert ROOT / "jaxphy/cli/trigger_setup.py" in graphlib.TopologicalSorter(graph).static_order()


def test_few_modules_know_mosaic_or_mlir():
    imports = [*imports_of("jaxphy"), *imports_of("pallas_kernels")]

    def users(pattern):
        paths = [path for path, name in imports if re.search(pattern, name)]
        return {path.relative_to(ROOT).parts[1] for path in paths}

    assert users("mosaic|mlir") == {"lanes", "launch.py", "lowering.py"}
    assert users("mosaic") <= {"lanes", "launch.py"}


def test_only_kernel_adapters_import_kernels():
    """They do so inside functions, as an old JAX cannot load them."""
    at_the_top = {
        path.relative_to(ROOT / "jaxphy").as_posix()
        for path in ROOT.glob("jaxphy/**/*.py")
        if re.search(r"^from pallas_kernels(?!\.shared)", path.read_text("utf-8"), re.MULTILINE)
    }
    assert at_the_top == {"_core/dispatch.py", "_core/linear.py", "trigger/scoring/kernel.py"}


def test_importing_touches_no_device_and_no_heavy_library():
    program = """
import sys
import jaxphy
assert "jax" not in sys.modules
from jaxphy import cuckoo, fixed, nr, plot, tensor, trigger
heavy = {"matplotlib", "h5py", "flax.nnx", "jax.experimental.mosaic.gpu"} & set(sys.modules)
assert not heavy, heavy
"""
    # Starting a backend would fail.
    environment = os.environ | {"JAX_PLATFORMS": "none-at-all"}
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, check=False)
    assert result.returncode == 0


def test_each_folder_of_tests_has_a_smoke_test():
    """Only those run on the other versions of Python and JAX."""
    files = list(ROOT.glob("tests/**/test_*.py"))
    with_one = {path.parent for path in files if re.search(r"mark\.smoke", path.read_text("utf-8"))}
    assert with_one == {path.parent for path in files}


@pytest.fixture
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.mark.slow
@pytest.mark.usefixtures("importable")
def test_examples_in_the_docs_run(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "4")
    pages = [re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES]
    assert any(pages)
    # Each page has a namespace of its own.
    program = f"{SETUP}\nfor blocks in {pages!r}: exec(''.join(blocks), {{}})"
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False).returncode == 0
    )


@pytest.mark.slow
@pytest.mark.usefixtures("importable")
@pytest.mark.optimized
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_ends_in_a_plot(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SETUP))
    notebook = nbclient.execute(notebook, cwd=str(tmp_path))
    last = [cell for cell in notebook.cells if cell.cell_type == "code"][-1]
    assert "image/png" in last.outputs[-1].data


@pytest.mark.slow
def test_benchmark_prints_a_row_and_refuses_a_wrong_result(monkeypatch, capsys):
    small = workloads.Workload(4, 2, 2, workloads.TWO_SINGLE, 2)
    monkeypatch.setattr(estimation, "CUPHY", {small: {"fixed": 1.5}})
    monkeypatch.setattr(estimation.timing, "num_input_sets", lambda _: 2)
    estimation.run()
    assert "| 4 | 2 | 2 | 2 single | 2 | fixed |" in capsys.readouterr().out

    arguments, channel = workloads.make_inputs(small)
    h = workloads.estimator("fixed", "xla")(*arguments[0]).h
    with pytest.raises(SystemExit, match="wrong result"):
        workloads.check_against_channel(h[::-1], channel)


@pytest.mark.slow
def test_adaptive_benchmark_gives_a_row_and_refuses_a_wrong_result(monkeypatch):
    load = nr.TdlChannel("TDL-C", 300e-9), nr.UeGroup(nr.Dmrs((2, 11)), 24, ports=range(4)), 1, 4
    assert adaptive.row(*load)[:5] == ["TDL-C", 1, 4, 4, 24]
    monkeypatch.setattr(adaptive, "_SNR_DB", 5.0)
    with pytest.raises(SystemExit, match="wrong result"):
        adaptive.row(*load)


@pytest.mark.slow
def test_link_benchmarks_give_rows_and_refuse_a_wrong_result(monkeypatch):
    monkeypatch.setattr(ldpc.timing, "_MIN_REPEATS", 0)
    work = slots.equal_slots(num_slots=1, num_prb=1)
    assert receiver.row("one", work, estimator="mmse")[0] == "one"
    with pytest.raises(SystemExit, match="wrong result"):
        receiver.check(work, 1 - work.bits[0], crc_ok=True)

    monkeypatch.setattr(ldpc.timing, "num_input_sets", lambda _: 1)
    assert ldpc.equal_row("equal", ldpc.with_rows(4), 2)[0] == "equal"
    assert ldpc.table_row("mixed", ldpc.random_blocks(1))[0] == "mixed"


@pytest.mark.slow
def test_trigger_benchmarks_print_a_row_and_refuse_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(trigger_search, "rows", lambda: [trigger_search.Row(10e3)])
    trigger_search.run()
    assert "| 2,184 | plain |" in capsys.readouterr().out

    data, stream = trigger_workloads.simulate(40e3), trigger.Stream(trigger_workloads.hyper_k()[0])
    found = stream.push(data.pmt, data.time) + stream.flush()
    trigger_stream.check_against_model(data, found)
    found.score[0] += 1
    with pytest.raises(SystemExit, match="wrong result"):
        trigger_stream.check_against_model(data, found)


@pytest.mark.slow
@pytest.mark.optimized
def test_cuckoo_benchmark_prints_rows_and_refuses_a_wrong_result(monkeypatch):
    monkeypatch.setattr(cuckoo_filter.timing, "_MIN_REPEATS", 0)
    rows = list(cuckoo_filter.bulk_rows(2**20))
    assert [row[1] for row in rows] == ["insert", "hit", "miss", "delete"]
    monkeypatch.setattr(cuckoo_filter, "CUCKOO_GPU_FALSE_POSITIVES", 3e-4)
    with pytest.raises(SystemExit, match="wrong result"):
        next(cuckoo_filter.bulk_rows(2**20))


@pytest.mark.slow
def test_front_end_benchmarks_give_rows_and_refuse_a_wrong_result(monkeypatch):
    monkeypatch.setattr(radio_samples, "count", lambda: 2**18)
    assert ofdm.row(11, 256, 0)[:3] == [256, 11, 0]
    assert fixed_point.fft_row(64, "full", radio_samples.gaussian)[:3] == [64, "full", "gaussian"]
    assert len([*fixed_point.other_rows(), *layouts.rows()]) == 11
    monkeypatch.setattr(fixed_point.fixed, "fft", fixed_point.fixed.ifft)
    with pytest.raises(SystemExit, match="wrong result"):
        fixed_point.fft_row(64, "full", radio_samples.gaussian)
