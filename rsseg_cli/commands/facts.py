"""What `info` finds, as text."""

from collections.abc import Mapping
from typing import Any

from rsseg_cli.console import table


def bands_of(card: Mapping[str, Any]) -> str:
    return ",".join(f"[{channel['name']}]" if channel["optional"] else channel["name"] for channel in card["channels"])


def as_text(facts: Mapping[str, Any]) -> str:
    shown = dict(facts)
    if isinstance(facts.get("classes"), list):
        shown["classes"] = "\n".join(f"{c['code']} {c['name']} {c['colour']}" for c in facts["classes"])
    if facts["kind"] == "model":
        shown = _model(shown)
    if facts["kind"] == "scene":
        shown["bands"] = ",".join(facts["bands"])
        shown["scaling"] = "\n".join(
            dict.fromkeys(_scaling(band, facts["scaling"]) for band in facts["scaling"].values())
        )
        shown["models"] = "\n".join(
            f"{name}: {'yes' if m['fits'] else 'no'}: {m['detail']}" for name, m in facts["models"].items()
        )
    rows = [
        [key.replace("_", " ") * (not n), line]
        for key, value in shown.items()
        if value not in (None, "", [], {})
        for n, line in enumerate(_plain(value).splitlines())
    ]
    return table(rows, left=2)


def _model(card: dict[str, Any]) -> dict[str, Any]:
    about, scores = (
        card["about"],
        {name: own for name, own in card["scores"].items() if isinstance(own, dict) and own.get("miou")},
    )
    kept = ("name", "architecture", "settings", "parameters", "units", "window", "overlap", "classes", "started_from")
    return {key: card[key] for key in kept} | {
        "GMAC": f"{card['gmac']:g} for 1024² pixels",
        "bands": bands_of(card),
        "resolution": card["resolution"]
        and " to ".join(dict.fromkeys(f"{metres:g}" for metres in card["resolution"])) + " m",
        "precisions": ["fp32", *card["safe_precisions"]],
        "data": "\n".join(card["data"]),
        "scores": "\n".join(f"{name}: mIoU {100 * own['miou']:.1f}" for name, own in scores.items()),
        **{key: "\n".join(value) if isinstance(value, list) else value for key, value in about.items()},
    }


def _scaling(band: Mapping[str, float], bands: Mapping[str, Any]) -> str:
    alike = ",".join(other for other in bands if bands[other] == band)
    stretched = f", then × {band['gain']:.4g} + {band['bias']:.4g} for a model of pictures" * (band["gain"] != 1)
    return f"{alike}: value × {band['scale']:.6g} + {band['offset']:g}{stretched}"


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key}: {_plain(own)}" for key, own in value.items())
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    return f"{value:,}" if type(value) is int else f"{value:.12g}" if isinstance(value, float) else str(value)
