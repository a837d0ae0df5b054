"""`jaxphy info`."""

import importlib.metadata
import importlib.util
import platform
import re
import subprocess

import jaxphy

# The oldest Linux driver for each of JAX's plugins. The cuda extra installs the first.
_OLDEST_DRIVERS = {"jax_cuda13_plugin": 580, "jax_cuda12_plugin": 525}


def info() -> None:
    """Show versions, devices, and whether the kernels can run here or why not."""
    import jax

    print(f"jaxphy {jaxphy.__version__} on Python {platform.python_version()}")
    libraries = ("jax", "jaxlib", "flax", "numpy")
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in libraries))
    if driver := _driver_version():
        print(f"NVIDIA driver {driver}")
    try:
        devices = jax.devices()
    except RuntimeError as error:
        raise ValueError(f"JAX cannot start: {_driver_fault() or error}") from None
    for device in devices:
        print(f"device {device.id}: {device.device_kind}")
    reason = why_no_kernels()
    status = f"cannot run, so XLA is used: {reason}" if reason else "can run"
    print(f"every kernel: {status}")


def why_no_kernels() -> str | None:
    from pallas_kernels import gpus

    if gpus.visible_gpus():
        return gpus.obstacle()
    return (
        _driver_fault()
        or gpus.obstacle()
        or "JAX sees no NVIDIA GPU (if there is one, install jaxphy's cuda extra)"
    )


def _driver_fault() -> str | None:
    installed = [x for plugin, x in _OLDEST_DRIVERS.items() if importlib.util.find_spec(plugin)]
    oldest, driver = max(installed or _OLDEST_DRIVERS.values()), _driver_version()
    if not driver or (major := int(driver.split(".")[0])) >= oldest:
        return None
    remedy = f"update it to {oldest} or newer"
    if major >= min(_OLDEST_DRIVERS.values()):
        remedy += ", or install jax[cuda12] in place of jaxphy's cuda extra"
    return f"the NVIDIA driver {driver} is too old for JAX's CUDA; {remedy}"


def _driver_version() -> str | None:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        report = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(r"\d{3}(\.\d+)+", report.stdout)
    return found[0] if found else None
