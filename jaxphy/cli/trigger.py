"""`jaxphy trigger`: its arguments. The work is in `trigger_job`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxphy.cli.outputs import PLOT_SUFFIXES, check_output, save_plot
from jaxphy.cli.trigger_choices import GridName, Method


def _of_detector(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Detector", show_default=False)


def _of_trigger(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Trigger", show_default=False)


def trigger(
    hits: Annotated[
        Path | None, Argument(help="Lines of 'id time', or WatChMaL's HDF5.", show_default=False)
    ] = None,
    pmts: Annotated[Path | None, _of_detector("Lines of 'id x y z', or a geometry .npz.")] = None,
    detector: Annotated[
        Path | None, _of_detector("One line, 'height radius'. Default: fitted to the PMTs.")
    ] = None,
    dark_rate: Annotated[float | None, _of_detector("In Hz. Overrides the parameters.")] = None,
    mask: Annotated[Path | None, _of_detector("The ids of PMTs to ignore, one a line.")] = None,
    offsets: Annotated[Path | None, _of_detector("Lines of 'id offset', in ns.")] = None,
    parameters: Annotated[
        Path | None, _of_trigger("TriggerApplication's 'name value' lines.")
    ] = None,
    method: Annotated[Method | None, _of_trigger("Default: as correct_mode says.")] = None,
    threshold: Annotated[int | None, _of_trigger("Overrides those of the parameters.")] = None,
    grid: Annotated[GridName | None, _of_trigger("Default: as cylindrical_grid says.")] = None,
    vertices: Annotated[Path | None, _of_trigger("Lines of 'x y z', in place of a grid.")] = None,
    threshold_first: Annotated[
        bool, _of_trigger("Let no vertex hide one of the other class.", "--threshold-first")
    ] = False,
    event: Annotated[int | None, Option(help="Only this event of an HDF5 file, from 0.")] = None,
    demo: Annotated[bool, Option("--demo", help="Simulate the hits and the detector.")] = False,
    plot: Annotated[Path | None, Option(help="Draw the best trigger: .png, .svg or .pdf.")] = None,
    implementation: Annotated[str, Option(help="auto, xla or pallas.")] = "auto",
) -> None:
    """Find particle events in photosensor hits, and print them as CSV.

    With TriggerApplication's files and no other flags, it gives that program's intended triggers.
    """
    by_nhits = method in (Method.nhits, Method.nhits_stepped)
    if demo and hits:
        raise ValueError("--demo simulates its own hits; leave out either it or HITS")
    if not demo and not (hits and pmts):
        raise ValueError(
            "give a file of hits and --pmts, usually with --detector and --parameters; or --demo"
        )
    if detector and not pmts:
        raise ValueError("--detector needs --pmts")
    if grid and vertices:
        raise ValueError("--vertices takes the place of --grid; give only one")
    if by_nhits and (grid or vertices or threshold_first):
        raise ValueError(
            "NHits has no vertices; leave out --grid, --vertices and --threshold-first"
        )
    if by_nhits and implementation == "pallas":
        raise ValueError("there is no kernel for NHits; leave out --implementation")
    if plot:
        inputs = hits, pmts, detector, mask, offsets, parameters, vertices
        check_output("--plot", plot, PLOT_SUFFIXES, inputs)

    from jaxphy._core.dispatch import check_implementation
    from jaxphy.cli import trigger_job as job
    from jaxphy.cli import trigger_setup as setup

    check_implementation(implementation)
    settings = setup.parameters_from(parameters, method, threshold)
    tank = setup.detector_from(pmts, detector, mask, offsets, settings, dark_rate)
    numbers, events = setup.events_from(hits, tank, event)
    finder: job.Finder
    if by_nhits:
        finder = job.NHitsFinder(tank, setup.nhits_from(settings, tank, method))
    else:
        rules = (
            settings.rules.replace(order="threshold_first") if threshold_first else settings.rules
        )
        search = setup.search_from(settings, tank, grid, vertices)
        finder = job.VertexFinder(search, rules, settings.method, implementation)

    highlight = job.print_triggers(finder, numbers, events)
    if plot:
        save_plot(plot, job.draw, finder, highlight)
