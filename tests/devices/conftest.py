import jax
import pytest
from jax.sharding import AxisType

from pallas_kernels import gpus

MESHES = {
    "explicit": ((4,), ("device",), (AxisType.Explicit,)),
    "auto 2x2": ((2, 2), ("host", "device"), (AxisType.Auto,) * 2),
}


def simulated_mesh(name):
    return jax.make_mesh(*MESHES[name], devices=jax.devices("cpu"))


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setattr(gpus, "visible_gpus", tuple)
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def mesh(on_cpu):
    """Four simulated devices, as `jax.make_mesh` gives them."""
    return simulated_mesh("explicit")


@pytest.fixture(params=["explicit", pytest.param("auto 2x2", marks=pytest.mark.slow)])
def any_mesh(request, on_cpu):
    return simulated_mesh(request.param)
