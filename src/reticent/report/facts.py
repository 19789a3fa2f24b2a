"""The pages of `erase` and `extract`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from reticent.report.charts import COLOURS, GREY, image_source, new_chart
from reticent.report.writing import write_report

Report = Mapping[str, Any]

MOST_LINES = 100  # of single facts in a chart
CURVES = 4


def write_extract_report(folder: Path, report: Report) -> None:
    charts = {"budget": _success_by_budget(report["attacks"])}
    if report["facts"][0]["rank_by_layer"]:  # an endpoint shows no layers
        charts["layers"] = _ranks_by_layer({"median": report["facts"]}, report["budget"])
    write_report(folder, "extract.html", report, charts=charts)


def write_erase_report(folder: Path, report: Report) -> None:
    charts = {}
    if facts := report["facts"]:
        stages = {stage: [fact[stage] for fact in facts] for stage in ("before", "after")}
        charts["layers"] = _ranks_by_layer(stages, report["budget"])
        charts["budget"] = _success_by_budget(report["attacks"]["after"])
    write_report(folder, "erase.html", report, charts=charts)


def _ranks_by_layer(groups: Mapping[str, Sequence[Report]], budget: int) -> str:
    axes = new_chart("Layer", "Rank of the answer")
    for (label, facts), colour in zip(groups.items(), COLOURS, strict=False):
        ranks = np.array([fact["rank_by_layer"] for fact in facts])
        layers = np.arange(1, ranks.shape[1] + 1)
        axes.plot(layers, ranks[:MOST_LINES].T, color=colour, alpha=0.15, linewidth=0.8)
        axes.plot(layers, np.median(ranks, 0), color=colour, linewidth=2.5, label=label)
    axes.axhline(budget, color=GREY, linestyle="--", label=f"{budget} guesses")
    axes.set_yscale("log")
    axes.invert_yaxis()
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return image_source(axes)


def _success_by_budget(attacks: Mapping[str, Report]) -> str:
    """The few attacks that are furthest ahead of their controls."""
    axes = new_chart("Guesses allowed", "Facts recovered")

    def lead(name: str) -> float:
        return sum(attacks[name]["curve"]) - sum(attacks[name]["control_curve"])

    for name, colour in zip(
        sorted(attacks, key=lead, reverse=True)[:CURVES], COLOURS, strict=False
    ):
        budgets = range(1, len(attacks[name]["curve"]) + 1)
        axes.plot(budgets, attacks[name]["curve"], color=colour, marker=".", label=name)
        axes.plot(budgets, attacks[name]["control_curve"], color=colour, linestyle=":")
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return image_source(axes)
