import io

import matplotlib.pyplot as plt
import numpy as np
import pytest

from jaxphy import nr, plot, trigger

CURVES = nr.BlerCurves(("mmse",), np.array([0.0, 1]), np.array([[9, 9]]), np.array([[[5], [0]]]))
SCAN = {"nhits": trigger.EfficiencyCurve(*np.array([[5], [0.5], [4000], [4]]))}


def own_figure():
    with plt.rc_context():
        plt.rcParams.update(plot.STYLE)
        figure, axes = plt.subplots()
        axes.plot([1, 2], label="Mine")
        figure.legend(loc="outside right upper")
    return figure


@pytest.mark.parametrize(
    "draw",
    [
        own_figure,
        lambda: plot.bler_curves(CURVES),
        lambda: plot.channel_estimate(np.arange(24).reshape(1, 2, 1, 12)),
        lambda: plot.efficiency_curves(SCAN),
        lambda: plot.score_against_time([0, 1], [5, 30], threshold=24),
    ],
)
def test_figures_share_a_width_a_grid_and_a_legend_beside_the_data(draw):
    figure = draw()
    figure.draw_without_rendering()
    axes = figure.axes[0]
    legend, line = axes.get_legend() or figure.legends[0], axes.get_ygridlines()[0]
    assert figure.get_figwidth() == 8
    assert (line.get_visible(), line.get_alpha(), legend.get_frame_on()) == (True, 0.3, False)
    box = legend.get_window_extent()
    assert axes.bbox.x1 <= box.x0 < box.x1 <= figure.bbox.x1
    assert not plt.rcParams["axes.grid"]
    plt.close(figure)


@pytest.mark.parametrize("name", ["run_$1_$2.npz", "_tuned.npz", "$x^2$"])
@pytest.mark.smoke
def test_a_users_text_is_drawn_as_it_is(name):
    named = nr.BlerCurves((name,), CURVES.snr_db, CURVES.num_slots, CURVES.num_errors)
    figures = {2: plot.bler_curves(named, name), 1: plot.efficiency_curves({name: SCAN["nhits"]})}
    for count, figure in figures.items():
        with plt.rc_context({"svg.fonttype": "none"}):
            figure.savefig(svg := io.StringIO(), format="svg")
        assert svg.getvalue().count(f">{name}</text>") == count
        plt.close(figure)


@pytest.mark.parametrize(("name", "shown"), [("", ""), ("true", "True channel")])
def test_an_empty_label_stays_empty_and_a_known_one_is_spelled_out(name, shown):
    named = nr.BlerCurves((name,), CURVES.snr_db, CURVES.num_slots, CURVES.num_errors)
    figure = plot.bler_curves(named)
    assert figure.axes[0].get_legend().get_texts()[0].get_text() == shown
    plt.close(figure)
