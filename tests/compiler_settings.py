"""A pytest plugin that sets up JAX. The tests' time is nearly all tracing and compiling."""

import gc
import importlib.util
import os

import jax
import jax.numpy as jnp
import pytest

from tests.tracing import collect_garbage_seldom, forget_traces_if_large, reuse_traces

# Tests marked `optimized` need vectorised loops. What this turns off only slows compiling.
FEWER_PASSES = (
    "xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer,-force-vector-interleave=1,"
    "-enable-epilogue-vectorization=false,-disable-lsr,-disable-cgp,-enable-misched=false"
)
# XLA's checks of its own work, its threads (the workers fill the cores), and a pass that makes the
# simplifier go round many more times.
SKIPPED_HLO_PASSES = "hlo-verifier,cpu-parallel-task-assigner,reshape-mover"
# XLA's older emitters, unoptimised, compile five times as fast as its defaults.
QUICK_XLA = (
    f"--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters,{FEWER_PASSES} "
    "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_optimization_level=1 "
    f"--xla_llvm_disable_expensive_passes --xla_disable_hlo_passes={SKIPPED_HLO_PASSES}"
)
UNOPTIMIZED = "jax_disable_most_optimizations"


def pytest_addoption(parser):
    parser.addoption("--optimize", action="store_true", help="compile as for users, on a CPU too")


def set_everywhere(name, value):
    """Also for the processes that tests start, such as notebooks."""
    if name.upper() not in os.environ:
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


def pytest_configure(config):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share one GPU.
    # For tests/devices. With no more threads than devices, batched LAPACK and FFTs can deadlock.
    os.environ.setdefault("PJRT_NPROC", "32")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The workers already fill the cores.
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_numpy_rank_promotion", "raise")
    jax.config.update("jax_numpy_dtype_promotion", "strict")

    set_everywhere("jax_compilation_cache_dir", str(config.rootpath / ".cache" / "xla"))
    set_everywhere("jax_persistent_cache_min_compile_time_secs", 0.1)
    has_cuda = importlib.util.find_spec("jax_plugins") is not None
    if not (config.getoption("optimize") or has_cuda):
        os.environ.setdefault("XLA_FLAGS", QUICK_XLA)
        set_everywhere(UNOPTIMIZED, True)
        set_everywhere("jax_traceback_in_locations_limit", 0)
        unfuse_decoder_stores()
        poison_unset_memory()
        reuse_traces()
    call_back_with_numpy()


def poison_unset_memory():
    """A CPU would give zeros, and hide a read that finds anything on a GPU."""

    def empty(shape, dtype):
        return jnp.full(shape, jnp.nan if jnp.issubdtype(dtype, jnp.inexact) else 0, dtype)

    jax.lax.empty = empty


def call_back_with_numpy():
    """The interpreter checks each access in a callback, and JAX would wrap every argument anew."""
    from jax._src import callback as callbacks

    callbacks.pure_callback_impl = lambda *arrays, callback, **_: callback(*arrays)


def unfuse_decoder_stores():
    """The older emitters copy a whole array for a fused update, here for each row of a code."""
    from jaxphy.nr.coding import min_sum

    store = min_sum._store
    min_sum._store = lambda memory, *rest: store(memory, *jax.lax.optimization_barrier(rest))


WAS_OPTIMIZED = pytest.StashKey[bool]()


@pytest.fixture(autouse=True)
def optimize_if_marked(request, monkeypatch):
    before, mark = jax.config.read(UNOPTIMIZED), request.node.get_closest_marker("optimized")
    is_optimized = mark is not None and all(mark.args)
    if is_optimized:
        from jaxphy.nr.coding.decoding import decode_rows

        # Calls outside `jit` would keep an earlier test's slow program.
        if not request.config.stash.get(WAS_OPTIMIZED, False):
            decode_rows.clear_cache()
        monkeypatch.setenv(UNOPTIMIZED.upper(), "0")
        jax.config.update(UNOPTIMIZED, False)
    request.config.stash[WAS_OPTIMIZED] = is_optimized
    yield
    jax.config.update(UNOPTIMIZED, before)


def pytest_collection_finish():
    collect_garbage_seldom()


def pytest_runtest_logfinish():
    forget_traces_if_large()


def pytest_sessionfinish():
    """Or pytest would search all that JAX has kept for garbage, five times."""
    gc.collect(0)
    gc.freeze()


def set_up_child():
    """What the environment cannot pass to a process that a test starts."""
    unfuse_decoder_stores()
    reuse_traces()
    collect_garbage_seldom()
