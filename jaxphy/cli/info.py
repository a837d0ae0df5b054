"""`jaxphy info`."""

import importlib.metadata
import platform

import jaxphy


def info() -> None:
    """Show versions, devices, and whether the kernels can run here or why not."""
    import jax

    print(f"jaxphy {jaxphy.__version__} on Python {platform.python_version()}")
    libraries = ("jax", "jaxlib", "flax", "numpy")
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in libraries))
    for device in jax.devices():
        print(f"device {device.id}: {device.device_kind}")
    reason = why_no_kernels()
    status = f"cannot run, so XLA is used: {reason}" if reason else "can run"
    print(f"every kernel: {status}")


def why_no_kernels() -> str | None:
    from pallas_kernels import launch

    if obstacle := launch.obstacle():
        return obstacle
    if not launch.visible_gpus():
        return "JAX sees no NVIDIA GPU (if there is one, install jaxphy's cuda extra)"
    return None
