"""A training loop for the learned filters, or for any NNX model that holds them."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np
import optax  # type: ignore[import-untyped]
from flax import nnx
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float32, PRNGKeyArray

from jaxphy._core import checks, meshes
from jaxphy._core.progress import progress_bar
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.learning.examples import batch_source, estimation_error_db, is_channel, slots_through
from jaxphy.nr.learning.modules import LearnedEstimator

Loss = Callable[[Any, Any], Float32[Array, ""]]

_BATCH_SIZE = 8
_PEAK_LEARNING_RATE = 0.03
_MAX_COUNT = 2**31 - 1


def train_filters(
    key: PRNGKeyArray,
    model: nnx.Module,
    data: Any,
    group: UeGroup | None = None,
    *,
    delay: Literal["tracked", "fixed"] = "tracked",
    num_steps: int = 500,
    batch_size: int | None = None,
    optimizer: optax.GradientTransformation | nnx.Optimizer | None = None,
    loss: Loss | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Float32[np.ndarray, " step"]:
    """Train `model` in place, and return the loss before each step.

    A group trains only the bank that its size uses, and the rows that its CDM groups use. The
    filters learn to reject only those ports that the examples contain.

    Args:
        key: Draws the batches. The same key gives the same result.
        model: `LearnedFilters`, `LearnedDesign`, or your own module with a `loss` for it.
        data: A JAX function from a key to one example, which makes every batch a fresh one; or
            examples stacked along a first axis, from which batches are drawn. An example is a
            `SimulatedSlot` or `(rx_grid, h)`, over the allocation alone, with `h` on all 14
            symbols or on the DM-RS positions. `(rx_grid, h, group)` brings its own group. Or a
            channel, as in `sample_channel`. Its slots are those of `simulate_slot`'s defaults, at
            the filters' subcarrier spacing.
        group: The allocation of all examples.
        delay: As in `estimate_channel`. Train with the one that you will use.
        num_steps: How many batches to train on.
        batch_size: Examples in a batch. None is 8, rounded up to a multiple of the devices.
        optimizer: None is Adam, whose rate warms up to 0.03 and falls to zero. An
            `nnx.Optimizer` keeps its state and its count of steps, so a later call with the same
            key carries on exactly.
        loss: `loss(model, batch)`, in place of the NMSE in dB. Examples can then be any pytree,
            `delay` is unused, and so is `group` unless `data` is a channel.
        mesh: Devices that share each batch, whose size they must divide. The batches and the NMSE
            are those of one device. A `loss` of your own is averaged over the devices' shares.
        progress: Whether to show a bar on standard error.

    Raises:
        FloatingPointError: The loss stopped being finite. The model is left as it was.

    Warns:
        RuntimeWarning: Training made the model clearly worse.
    """
    key = checks.single_key("key", key)
    checks.instance("model", model, nnx.Module, "wrap filters in nr.LearnedFilters(filters)")
    num_steps = checks.static_int("num_steps", checks.whole(num_steps), 1, _MAX_COUNT)
    meshes.check_mesh(mesh)
    if batch_size is None:
        batch_size = _BATCH_SIZE + -_BATCH_SIZE % (mesh.size if mesh else 1)
    objective = _choose_loss(loss, group, delay, mesh.axis_names if mesh else ())
    if is_channel(data):
        data = slots_through(data, group, _spacing_of(model))
    source = batch_source(data, checks.static_int("batch_size", batch_size, 1, _MAX_COUNT), mesh)
    optimizer = _choose_optimizer(optimizer, model, num_steps)
    graph, state = nnx.split((model, optimizer))

    def update(state: nnx.State, source: Any, key: PRNGKeyArray, count: int) -> tuple[Any, Array]:
        model, optimizer = nnx.merge(graph, state)
        batch = source(jax.random.fold_in(key, count))
        value, gradients = nnx.value_and_grad(objective)(model, batch)
        if mesh is not None:
            _average_statistics(model, mesh)
        with jax.numpy_dtype_promotion("standard"):  # Optax raises floats to integer powers.
            optimizer.update(model, gradients)
        return nnx.state((model, optimizer)), value

    step = jax.jit(update if mesh is None else meshes.on_each_device(update, mesh, (P(),) * 4, P()))
    if mesh is not None:  # Once, and not at every step.
        state, source = meshes.replicate((state, source), mesh)
    first, history = int(optimizer.step[...]), []
    with progress_bar(checks.flag("progress", progress)) as bar:
        task = bar.add_task("compiling", total=num_steps)
        for count in range(num_steps):
            state, value = step(state, source, key, first + count)
            history.append(_check_finite(float(value), count))
            bar.update(task, advance=1, description=f"loss {history[-1]:.4g}")

    # The first batch again, to see the last update and to compare like with like.
    final = _check_finite(float(step(state, source, key, first)[1]), num_steps)
    _warn_if_worse(history, final)
    nnx.update((model, optimizer), state if mesh is None else meshes.take_off(state))
    return np.array(history, np.float32)


def _spacing_of(model: nnx.Module) -> np.ndarray | None:
    if isinstance(model, LearnedEstimator):
        return np.asarray(model.start["subcarrier_spacing"][...])
    return None


def _average_statistics(model: nnx.Module, mesh: Mesh) -> None:
    """Each device has moved them by its own examples."""
    statistics = nnx.state(model, nnx.BatchStat)
    nnx.update(model, lax.pmean(statistics, mesh.axis_names))


def _choose_loss(loss: Any, group: UeGroup | None, delay: str, mesh_axes: tuple[str, ...]) -> Loss:
    checks.choice("delay", delay, ("tracked", "fixed"))
    if loss is not None:
        if not callable(loss):
            raise ValueError(f"loss must be a function of (model, batch), got {loss!r}")
        return (lambda *arguments: lax.pmean(loss(*arguments), mesh_axes)) if mesh_axes else loss
    if group is not None:
        check_group(group)
        if group.batch_shape:
            raise ValueError(
                f"group must be one group, got a batch of shape {group.batch_shape}; to give each "
                "example its own, pass data=(rx_grid, h, group)"
            )
    return functools.partial(estimation_error_db, group=group, delay=delay, mesh_axes=mesh_axes)


def _choose_optimizer(optimizer: Any, model: nnx.Module, num_steps: int) -> nnx.Optimizer:
    if isinstance(optimizer, nnx.Optimizer):
        return optimizer
    if optimizer is None:
        warm_up = num_steps // 10
        rate = optax.warmup_cosine_decay_schedule(0, _PEAK_LEARNING_RATE, warm_up, num_steps)
        # A short memory for the gradients' size, which changes quickly at first.
        optimizer = optax.adam(rate, b2=0.95)
    checks.instance("optimizer", optimizer, optax.GradientTransformation, "try optax.adam(0.01)")
    return nnx.Optimizer(model, optimizer, wrt=nnx.Param)


def _check_finite(loss: float, num_updates: int) -> float:
    if math.isfinite(loss):
        return loss
    remedy = "lower the learning rate, or " if num_updates else ""
    raise FloatingPointError(
        f"the loss is {loss} after {num_updates} steps, so the model is left as it was; {remedy}"
        "look in data for NaN, a channel of zeros or an invalid group"
    )


def _warn_if_worse(history: list[float], final: float) -> None:
    batch_noise = np.median(abs(np.diff(history))) if len(history) > 2 else 0
    if final > history[0] + batch_noise:
        warnings.warn(
            f"training raised the first batch's loss from {history[0]:.4g} to {final:.4g}; lower "
            "the learning rate, or take more steps or larger batches",
            RuntimeWarning,
            stacklevel=3,
        )
