"""The `jaxphy` command. Each subcommand imports JAX when it runs, which keeps `--help` quick."""

import sys
import warnings
from collections.abc import Sequence

import typer

from jaxphy.cli.bler import bler
from jaxphy.cli.conformance import conformance
from jaxphy.cli.decode import decode
from jaxphy.cli.demo import demo
from jaxphy.cli.estimate import estimate
from jaxphy.cli.info import info
from jaxphy.cli.outputs import report, warn
from jaxphy.cli.trigger import trigger

_USAGE_ERROR = 2

app = typer.Typer(
    help="5G uplink channel estimation and a neutrino trigger, in JAX.", add_completion=False
)
for command in (demo, estimate, decode, bler, conformance, trigger, info):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A user's mistake gets one line."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            return typer.main.get_command(app)(arguments, "jaxphy", standalone_mode=False) or 0
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (ValueError, NotImplementedError, ImportError) as error:
        message = str(error)
    except Exception as error:
        # Depending on its version, Typer raises Click's usage errors or its own copies of them.
        if not hasattr(error, "format_message"):
            raise
        message = error.format_message()
    report(message)
    return _USAGE_ERROR
