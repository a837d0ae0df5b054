"""Signal processing as pure JAX functions over pytrees, with Pallas GPU kernels.

`jaxphy.nr` estimates 5G uplink channels, `jaxphy.trigger` finds particle events in photosensor
hits, `jaxphy.cuckoo` keeps approximate sets, `jaxphy.fixed` does bit-exact fixed-point arithmetic,
`jaxphy.tensor` describes flat buffers, and `jaxphy.plot` draws results.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxphy import cuckoo, fixed, nr, plot, tensor, trigger

__version__ = "0.1.0"
__all__ = ["cuckoo", "fixed", "nr", "plot", "tensor", "trigger"]


def __getattr__(name: str) -> ModuleType:
    # Modules load on first use, which keeps `import jaxphy` quick.
    if name in __all__:
        return importlib.import_module(f"jaxphy.{name}")
    raise AttributeError(f"module 'jaxphy' has no attribute {name!r}")
