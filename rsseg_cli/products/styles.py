"""QGIS styles, in its QML."""

from xml.etree.ElementTree import Element, SubElement, tostring

from rsseg_cli.legend import Legend


def _options(parent: Element, values: dict[str, str]) -> None:
    options = SubElement(parent, "Option", type="Map")
    for name, value in values.items():
        SubElement(options, "Option", type="QString", name=name, value=value)


def _symbol(symbols: Element, name: str, kind: str, values: dict[str, str]) -> None:
    symbol = SubElement(symbols, "symbol", type=kind, name=name, alpha="1")
    _options(SubElement(symbol, "layer", {"class": f"Simple{kind.title()}", "enabled": "1"}), values)


def by_class(legend: Legend, *, outlined: bool = False) -> str:
    """Polygons filled, or only outlined, in the colour of their `class`."""
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr="class")
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for number, category in enumerate(legend):
        SubElement(
            categories, "category", value=str(category.code), label=category.name, symbol=str(number), render="true"
        )
        colour = ",".join(map(str, (*category.rgb, 255)))
        outline = {"style": "no", "outline_color": colour, "outline_width": "0.8"}
        _symbol(symbols, str(number), "fill", outline if outlined else {"color": colour, "outline_style": "no"})
    return tostring(root, "unicode")


def to_fill_in(legend: Legend) -> str:
    """Points that are red until `reference` is chosen from a list. The map's class is hidden, so as not to sway."""
    root = Element("qgis", version="3.22", styleCategories="Symbology|Fields|Forms")
    renderer = SubElement(root, "renderer-v2", type="RuleRenderer")
    rules, symbols = SubElement(renderer, "rules", key="root"), SubElement(renderer, "symbols")
    states = [("to do", "coalesce(\"reference\", '') = ''", "230,30,30,255"), ("done", "ELSE", "40,200,90,255")]
    for number, (label, condition, colour) in enumerate(states):
        SubElement(rules, "rule", key=label, label=label, filter=condition, symbol=str(number))
        _symbol(
            symbols,
            str(number),
            "marker",
            {"name": "cross", "outline_color": colour, "outline_width": "0.6", "size": "4"},
        )
    fields = SubElement(root, "fieldConfiguration")
    for name in ("class", "stratum_ha"):
        SubElement(SubElement(fields, "field", name=name), "editWidget", type="Hidden")
    widget = SubElement(SubElement(fields, "field", name="reference"), "editWidget", type="ValueMap")
    choices = SubElement(
        SubElement(SubElement(widget, "config"), "Option", type="Map"), "Option", type="List", name="map"
    )
    for category in legend:
        _options(choices, {category.name: category.name})
    return tostring(root, "unicode")
