"""Progress bars on standard error."""

from rich import progress as bars
from rich.console import Console

from jaxphy._core.stderr import stderr


def progress_bar(shown: bool) -> bars.Progress:
    return bars.Progress(
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        bars.TextColumn("{task.description}", markup=False),
        # As plain text in a notebook too, where a widget would need ipywidgets.
        console=Console(file=stderr, quiet=not shown, force_jupyter=False),
        redirect_stdout=False,
        disable=not shown,
    )
