"""A batch that is sharded over devices gives what one device gives, and keeps its kernels."""

import functools
import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

from jaxphy import cuckoo, nr, trigger
from tests import reference
from tests.devices import calls
from tests.devices.calls import CALLS, WITH_KERNELS
from tests.trigger import small

# Each form but the first is one more compilation of everything.
FORMS = ["explicit", "shard_map", "auto"]


def sharded(name, form, devices, implementation="auto"):
    """The jitted call, its arguments on the devices, and the mesh."""
    kind = AxisType.Explicit if form == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((len(devices),), ("slot",), (kind,), devices=devices)
    function = functools.partial(CALLS[name].function, {"implementation": implementation})
    if form == "shard_map":
        function = jax.shard_map(
            function, mesh=mesh, in_specs=jax.P("slot"), out_specs=jax.P("slot")
        )
    arguments = jax.device_put(CALLS[name].arguments(), NamedSharding(mesh, jax.P("slot")))
    return jax.jit(function), arguments, mesh


@functools.cache
def on_one_device(name):
    function = functools.partial(CALLS[name].function, {"implementation": "xla"})
    return jax.device_get(jax.jit(function)(*CALLS[name].arguments()))


def assert_same(found, expected):
    for one, other in zip(*map(jax.tree.leaves, jax.device_get((found, expected))), strict=True):
        if one.dtype.kind in "fc" and np.any(np.nan_to_num(other)):
            np.testing.assert_array_equal(np.isnan(one), np.isnan(other))
            assert reference.error_db(np.nan_to_num(one), np.nan_to_num(other)) < -60
        else:
            np.testing.assert_array_equal(one, other)


def kernels_in(function, *arguments):
    text = function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    return set(re.findall(r"\\00(\w+)_mosaic_gpu", text))


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "name", [n if n == "estimate" else pytest.param(n, marks=pytest.mark.slow) for n in CALLS]
)
def test_four_devices_give_the_results_of_one(name, form):
    function, arguments, _ = sharded(name, form, jax.devices("cpu"))
    results = function(*arguments)
    assert_same(results, on_one_device(name))
    if form != "auto":
        assert {x.addressable_shards[0].data.shape[0] for x in jax.tree.leaves(results)} == {1}


@pytest.mark.kernel
@pytest.mark.usefixtures("on_cpu")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "is_set"), [("explicit", False), ("explicit", True), ("shard_map", False)]
)
@pytest.mark.parametrize("name", WITH_KERNELS)
def test_kernels_lower_for_cuda_on_four_devices(name, form, is_set):
    function, arguments, mesh = sharded(name, form, jax.devices("cpu"))
    with jax.set_mesh(mesh if is_set else None):
        assert set(CALLS[name].kernels) <= kernels_in(function, *arguments)


@pytest.mark.kernel
@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("name", WITH_KERNELS)
def test_kernels_run_on_a_mesh_of_one_gpu(name, form):
    function, arguments, _ = sharded(name, form, jax.devices()[:1], "pallas")
    assert_same(function(*arguments), on_one_device(name))


@pytest.mark.slow
@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("name", CALLS)
def test_every_call_traces_under_set_mesh(name):
    """There, even arrays that are not sharded name the mesh in their types."""
    function, arguments, mesh = sharded(name, "explicit", jax.devices("cpu"))
    with jax.set_mesh(mesh):
        results = function.eval_shape(*arguments)
    assert {x.sharding.spec[0] for x in jax.tree.leaves(results)} == {"slot"}


@pytest.mark.slow
@pytest.mark.usefixtures("on_cpu")
def test_the_receiver_shards_over_slots_and_groups_at_once():
    mesh = jax.make_mesh((2, 2), ("slot", "group"), devices=jax.devices("cpu"))
    rx_grid, groups, bits = calls.slots()
    rx_grid = jax.device_put(
        np.stack([rx_grid, 1j * np.asarray(rx_grid)]), NamedSharding(mesh, jax.P("slot", "group"))
    )
    result = nr.receive(rx_grid, nr.Pusch(groups, mcs=4))
    np.testing.assert_array_equal(result.bits[0], [bits, bits])
    assert result.crc_ok.addressable_shards[0].data.shape == (1, 2, 1)
    on_demand = result.llr, result.soft_buffer, result.h, result.equalized, result.equalized_sinr_db
    for field in jax.tree.leaves(on_demand):
        assert field.addressable_shards[0].data.shape[:2] == (1, 2)


def test_shared_filters_get_the_gradient_of_the_whole_batch(mesh, filters):
    @jax.jit
    def gradient(rx_grid, groups):
        return jax.grad(lambda f: calls.estimate({}, rx_grid, groups, f).real.sum())(filters)

    arguments = calls.grids_and_groups()
    on_mesh = jax.device_put(arguments, NamedSharding(mesh, jax.P("device")))
    assert_same(gradient(*on_mesh), gradient(*arguments))


@pytest.mark.slow
@pytest.mark.parametrize("precoded", [False, True])
def test_the_gradient_through_the_receiver_is_that_of_one_device(mesh, filters, precoded):
    group = nr.UeGroup(nr.Dmrs((2, 11), transform_precoding=precoded), 4)

    @jax.jit
    @jax.grad
    def gradient(filters, rx_grid):
        return (nr.receive(rx_grid, nr.Pusch(group, 4), filters, noise_var=0.1).llr[0] ** 2).mean()

    rx_grid = calls.slots()[0]
    on_mesh = jax.device_put(rx_grid, NamedSharding(mesh, jax.P("device")))
    assert_same(gradient(filters, on_mesh), gradient(filters, rx_grid))


@pytest.mark.parametrize(
    "spec", [jax.P("slot"), jax.P(None, "device"), jax.P(None, None, None, "device")], ids=str
)
def test_any_axis_may_be_sharded(on_cpu, spec):
    mesh = jax.make_mesh((1, 2), ("slot", "device"), devices=jax.devices("cpu")[:2])
    rx_grid = calls.slots()[0][:1]
    estimate = functools.partial(calls.estimate, {}, group=calls.GROUP)
    on_mesh = jax.device_put(rx_grid, NamedSharding(mesh, spec))
    assert_same(estimate(on_mesh), estimate(rx_grid))


@pytest.mark.parametrize("shape", [(4, 1), (2, 2)], ids=str)
def test_vmap_may_take_an_axis_of_the_mesh(on_cpu, shape):
    mesh = jax.make_mesh(shape, ("slot", "other"), devices=jax.devices("cpu"))
    rx_grid = calls.slots()[0]
    estimate = functools.partial(calls.estimate, {}, group=calls.GROUP)
    on_mesh = jax.device_put(rx_grid, NamedSharding(mesh, jax.P("slot")))
    assert_same(jax.vmap(estimate)(on_mesh), estimate(rx_grid))


@pytest.mark.kernel
@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize(("form", "transform"), [("auto", jax.jit), ("explicit", jax.vmap)])
def test_what_the_compiler_must_divide_takes_xla(form, transform):
    def call(implementation):
        function, arguments, _ = sharded("fft", form, jax.devices("cpu"), implementation)
        return jax.jit(transform(function)), *arguments

    function, x = call("auto")
    assert kernels_in(function, x) == set()
    assert_same(function(x), on_one_device("fft"))
    with pytest.raises(NotImplementedError, match="shard_map"):
        kernels_in(*call("pallas"))


def spread_over(mesh):
    """The calls whose state lives on a mesh, each with its arguments and kernels."""
    hits, detector = trigger.as_hits(*small.data()), small.search().detector
    for way in ("vertices", "time"):
        search = trigger.Search(detector, small.grid(), mesh=mesh, shard_over=way)
        best = functools.partial(trigger.best_vertices, **calls.BINS)
        yield best, (hits, search), ("group_hits", "find_best_vertices")

    def update(table, keys, **way):
        return calls.update(way, table, keys)

    keys = cuckoo.as_keys(np.random.default_rng(0).integers(0, 500, 600))
    yield update, (cuckoo.create(600, 32, mesh=mesh), keys), calls.CUCKOO_KERNELS


@pytest.mark.kernel
def test_a_sharded_search_and_filter_lower_for_cuda(any_mesh):
    for function, arguments, kernels in spread_over(any_mesh):
        assert set(kernels) <= kernels_in(jax.jit(function), *arguments)


@pytest.mark.kernel
@pytest.mark.gpu
def test_a_sharded_search_and_filter_run_on_a_mesh_of_one_gpu():
    mesh = jax.make_mesh((1,), ("device",), devices=jax.devices()[:1])
    for (function, arguments, _), (_, plain, _) in zip(
        spread_over(mesh), spread_over(None), strict=True
    ):
        found = function(*arguments, implementation="pallas")
        assert_same(found, function(*plain, implementation="xla"))
