"""The plots of the backtests, for docs/operators/prediction.md."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, ScalarFormatter

from benchmarks.backtests import CASES, COEFFICIENTS, Case, Results

PLOTTED_CASES = CASES[:5]

DrawPanel = Callable[[Axes, Results, Case], None]


def save_plots(results: Results, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    utilisation_figure = _draw_figure(results, _draw_utilisation, x_label="unfinished", y_label="utilisation")
    utilisation_figure.savefig(folder / "utilisation.png", dpi=90)
    coefficient_figure = _draw_figure(
        results, _draw_coefficients, x_label="one coefficient for every task", y_label="unfinished"
    )
    coefficient_figure.savefig(folder / "coefficient.png", dpi=90)


def _draw_figure(results: Results, draw_panel: DrawPanel, *, x_label: str, y_label: str) -> Figure:
    """Draw a row of panels, one for each plotted case, which share their y axis and a legend."""
    figure = Figure(figsize=(13, 3), layout="constrained")
    panels = figure.subplots(nrows=1, ncols=len(PLOTTED_CASES), sharey=True)
    for panel, case in zip(panels, PLOTTED_CASES, strict=True):
        draw_panel(panel, results, case)
        panel.set(title=case.title, xlabel=x_label)
        panel.title.set_fontsize(10)
        panel.yaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel(y_label)
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", frameon=False)
    return figure


def _draw_utilisation(panel: Axes, results: Results, case: Case) -> None:
    """Plot utilisation against the share of runs that do not finish, with a point for each risk."""
    for method in ("default", "uslgb", "usxgb"):
        points = results[case, method].figures_by_risk.values()
        unfinished_shares = [1 - figures["finished"] for figures in points]
        utilisations = [figures["utilisation"] for figures in points]
        panel.plot(unfinished_shares, utilisations, ".-", label=method)
    panel.set(xlim=(-0.003, 0.12), ylim=(0, 1), xticks=[0, 0.02, 0.05, 0.1])
    panel.xaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))


def _draw_coefficients(panel: Axes, results: Results, case: Case) -> None:
    """Plot the share of runs that do not finish against the coefficient by which every estimate is multiplied."""
    for method in ("default", "lgb", "xgb"):
        panel.semilogx(COEFFICIENTS, results[case, method].unfinished_shares, label=method)
    panel.set_xticks([1, 2, 3, 5, 10])
    panel.minorticks_off()
    panel.xaxis.set_major_formatter(ScalarFormatter())
