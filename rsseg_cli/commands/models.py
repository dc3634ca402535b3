import rsseg_cli
from rsseg_cli.commands import options as o
from rsseg_cli.commands.facts import bands_of
from rsseg_cli.console import table


def command(json: o.Json = False) -> None:
    """List the models, and the networks that you can train."""
    found = rsseg_cli.models()
    rows = [
        [
            m["name"],
            *((f"{m['bytes'] / 1e6:.0f} MB", bands_of(m)) if m["weights"] else ("none", "any")),
            m["about"]["summary"],
        ]
        for m in found
    ]
    print(o.as_json(found) if json else table([["name", "weights", "bands [optional]", "about"], *rows], left=4))
