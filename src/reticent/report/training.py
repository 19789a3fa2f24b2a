"""The page that follows a training run: leakage against validation loss."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.ticker import PercentFormatter

from reticent.report.charts import image_source, new_chart
from reticent.report.writing import write_report

MOST_LABELS = 8


def write_training_report(folder: Path, report: Mapping[str, Any]) -> None:
    """Each file replaces the last evaluation's whole."""
    history, rate = report["history"], f"TPR at {report['fpr']:.0%} FPR"
    charts = {
        "loss": _chart(history, "validation_loss", "Validation loss", rate),
        "steps": _chart(history, "step", "Step", rate),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder) as draft:
        write_report(Path(draft), "training.html", report, charts=charts, rate=rate)
        for file in list(Path(draft).iterdir()):
            file.replace(folder / file.name)


def _chart(history: Sequence[Mapping[str, Any]], field: str, label: str, rate: str) -> str:
    axes = new_chart(label, f"Training records picked out ({rate})")
    places = [point[field] for point in history]
    for name in history[-1]["attacks"]:
        rates = [point["attacks"][name]["tpr"]["value"] for point in history]
        axes.plot(places, rates, marker="o", markersize=4, label=name)
    if field != "step":
        axes.invert_xaxis()  # so that training runs from left to right
        for index in range(len(history) - 1, -1, -(len(history) // MOST_LABELS + 1)):
            text, place = str(history[index]["step"]), (places[index], rates[index])
            axes.annotate(
                text, place, (0, 6), textcoords="offset points", ha="center", size="small"
            )
    axes.set_ylim(-0.02, 1.08)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return image_source(axes)
