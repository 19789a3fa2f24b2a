"""An audit's files: `report.html`, `report.json`, `scores.csv` and `candidates.csv`."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter

from reticent.report.charts import COLOURS, GREY, image_source, new_chart
from reticent.report.writing import write_report

MOST_CURVES = 5
SIZE = (3.9, 3.6)  # inches; three fit side by side


def write_audit(folder: Path, result: Mapping[str, Any], featured: Sequence[str]) -> None:
    """`result` is an `AuditResult` as a dictionary. The `featured` attacks are always drawn."""
    report = {key: value for key, value in result.items() if key != "scores"}
    attacks = list(result["attacks"])
    _write_csv(
        folder / "scores.csv",
        ["set", "row", *attacks],
        ([row["set"], row["row"], *map(row["scores"].get, attacks)] for row in result["scores"]),
    )
    if result["candidates"]:
        rows = ([row["row"], row["p_value"]] for row in result["candidates"]["rows"])
        _write_csv(folder / "candidates.csv", ["row", "p_value"], rows)

    ranked = sorted(attacks, key=lambda name: -result["attacks"][name]["auc"]["value"])
    ours = [name for name in featured if name in attacks]
    drawn = list(dict.fromkeys(ours + ranked))[:MOST_CURVES]
    counted = [row for row in result["scores"] if row["counted"] and row["set"] != "candidate"]
    is_member = np.array([row["set"] == "member" for row in counted])
    scores = {name: np.array([row["scores"][name] for row in counted]) for name in drawn}
    write_report(
        folder,
        "audit.html",
        report,
        ranked=ranked,
        roc=_roc(scores, is_member, ours) if scores else None,
        distributions={
            name: _histogram(name, scores[name], is_member) for name in ours or drawn[:1]
        },
    )


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def _roc(scores: Mapping[str, np.ndarray], is_member: np.ndarray, bold: Sequence[str]) -> str:
    """The axes start where the sample stops resolving a rate."""
    from sklearn.metrics import roc_curve  # slow, and `erase` needs none of it

    axes = new_chart(
        "Other records wrongly flagged (FPR)", "Training records picked out (TPR)", SIZE
    )
    for name, values in scores.items():
        fpr, tpr, _ = roc_curve(is_member, values)
        axes.step(fpr, tpr, where="post", label=name, linewidth=2 if name in bold else 1.1)
    lowest = 1 / min(is_member.sum(), (~is_member).sum())
    axes.plot([lowest, 1], [lowest, 1], ":", color=GREY, label="chance")
    axes.set(xscale="log", yscale="log", xlim=(1 / (~is_member).sum(), 1), ylim=(lowest, 1.15))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.legend(frameon=False, loc="lower right", fontsize="small")
    return image_source(axes)


def _histogram(name: str, scores: np.ndarray, is_member: np.ndarray) -> str:
    axes = new_chart(f"Score of {name}", "Share of the file", SIZE)
    bins = np.histogram_bin_edges(scores, 40).tolist()
    for label, chosen, colour in (
        ("members", scores[is_member], COLOURS[0]),
        ("non-members", scores[~is_member], COLOURS[-1]),
    ):
        shares = np.full(len(chosen), 1 / len(chosen))
        axes.hist(chosen, bins, weights=shares, alpha=0.55, color=colour, label=label)
    axes.legend(frameon=False)
    return image_source(axes)
