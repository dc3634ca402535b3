"""Scores in words, as plain-text tables, and as CSV."""

import csv
import io
import json
from collections.abc import Mapping
from typing import Any

from rsseg_cli.console import table

Result = Mapping[str, Any]

HEADLINES = {"oa": "overall accuracy", "miou": "mean IoU", "mf1": "mean F1", "fwiou": "FWIoU"}
EDGES = {"boundary_iou": "boundary IoU", "pri": "PRI", "gce": "GCE", "voi": "VoI", "ees": "EES"}


def percent(score: float | None, interval: float | None = None) -> str:
    return "-" if score is None else f"{100 * score:.1f}" + ("" if interval is None else f" ± {100 * interval:.1f}")


def hectares(area: float | None, total: float) -> str:
    """With the decimals that suit a map of this size."""
    return "-" if area is None else f"{area:,.{0 if total > 10_000 else 1 if total > 500 else 2 if total > 5 else 4}f}"


def class_table(result: Result) -> str:
    rows = [
        [row["name"], str(row["code"]), f"{row['pixels']:,}"]
        + [percent(row[score], row.get(f"{score}_ci95")) for score in ("iou", "f1", "precision", "recall")]
        for row in result["classes"]
    ]
    means = [percent(result[score]) for score in ("miou", "mf1", "mean_precision", "mean_recall")]
    unit = result.get("protocol", {}).get("unit", "pixels")
    accuracies = ["user's", "producer's"] if unit == "points" else ["precision", "recall"]
    return table(
        [["class", "code", unit, "IoU", "F1", *accuracies], *rows, ["mean", "", f"{result['pixels']:,}", *means]]
    )


def protocol(result: Result) -> list[str]:
    """How the scores were made, in sentences."""
    facts, files, missing = result["protocol"], len(result["files"]), sum(result["unpredicted"])
    sentences = [
        f"{result['pixels']:,} {facts['unit']} of {files:,} map{'s' * (files > 1)} were scored together.",
        facts["weighted"]
        and "They are a stratified random sample, weighted by the strata's areas; ± marks 95% intervals.",
        facts["unit"] == "points"
        and not facts["weighted"]
        and "They are unweighted, so the scores describe the points, not the whole map.",
        f"Classes were matched by {facts['matched_by']}.",
        f"Means are over {len(facts['averaged'])} classes"
        + f", leaving out {', '.join(facts['excluded'])}" * bool(facts["excluded"])
        + ".",
        facts["erode"] and f"Pixels within {facts['erode']} of a boundary in the reference were not scored.",
        facts["aoi"] and f"Only the ground inside {facts['aoi']} was scored.",
        "Ground without a reference "
        + ("counts as background." if facts["unlabelled"] == "background" else "was not scored."),
        missing and f"{missing:,} {facts['unit']} have a reference but no prediction, and count as errors.",
        facts["boundary"] and f"Boundary IoU compares bands {facts['boundary']} pixels deep.",
        *dict.fromkeys(_maker(made["model"], made["settings"]) for made in facts["made_by"]),
    ]
    return [sentence for sentence in sentences if sentence]


def _maker(model: str, settings: str) -> str:
    try:
        return f"Mapped by {model.rpartition(' ')[0]}, with TTA {json.loads(settings)['tta']}."
    except (ValueError, KeyError, TypeError):
        return f"Mapped by {model}."


def summary(result: Result) -> str:
    parts = [class_table(result)]
    lines = [f"{title} {percent(result[key], result.get(f'{key}_ci95'))}" for key, title in HEADLINES.items()]
    lines.append("kappa " + ("-" if result["kappa"] is None else f"{result['kappa']:.3f}"))
    parts.append("   ".join(lines))
    if "pri" in result:
        parts[-1] += "\n" + "   ".join(
            f"{title} {result[key]:.4g}" for key, title in EDGES.items() if result.get(key) is not None
        )
    if "area" in result:
        total = sum(row["hectares"] for row in result["area"])
        rows = [[row["name"], hectares(row["hectares"], total), hectares(row["ci95"], total)] for row in result["area"]]
        parts.append(table([["class", "hectares", "± 95%"], *rows]))
    return "\n\n".join([*parts, "\n".join(protocol(result))])


def as_cell(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(result: Result) -> str:
    """One row for all, one for each class, and one for each file."""
    overall = {key: result[key] for key in ("pixels", "oa", "oa_ci95", "fwiou", "kappa", *EDGES) if key in result}
    means = {
        "iou": result["miou"],
        "f1": result["mf1"],
        "precision": result["mean_precision"],
        "recall": result["mean_recall"],
    }
    areas = result.get("area") or [{}] * len(result["classes"])
    rows: list[dict[str, Any]] = [{"row": "all", "code": None, "name": "mean"} | means | overall]
    rows += [{"row": "class"} | row | area for row, area in zip(result["classes"], areas, strict=True)]
    rows += [
        {"row": "file", "name": f["name"], "pixels": f["pixels"], "oa": f["oa"], "iou": f["miou"]}
        for f in result["files"]
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(row | {"name": as_cell(row["name"])} for row in rows)
    return text.getvalue()
