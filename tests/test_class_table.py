from pathlib import Path

import pytest

from rsseg_cli import RssegError
from rsseg_cli.labels.table import load_table

CLEAN = "code,name,colour,ref\n1,Forêt,#00ff00,2 3\n2,open water,#0000ff,4\n"
VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "Excel": "\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n"),
    "titles and empty rows": "Legend of 2024,,,\n\n" + CLEAN.replace("\n", "\n,,,\n"),
    "case and spaces": CLEAN.replace("code,name,colour,ref", " Code , NAME,Color,Reference ").replace("ff", "FF"),
    "reals and quoted lists": 'code,name,colour,ref\n1.0,Forêt,"0,255,0","2, 3"\n2.0,open water,0000ff,4.0\n',
    "other columns in another order": "note,ref,colour,name,code\nx,2;3,#00ff00,Forêt,1\n,4,#0000ff,open water,2",
}


def loaded(text, encoding="utf-8"):
    Path("t.csv").write_bytes(text.encode(encoding))
    return load_table("t.csv")


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_spreadsheets_save_it_reads_like_a_clean_one(variant):
    table = loaded(VARIANTS[variant])
    assert [(c.code, c.name, c.colour) for c in table.legend] == [(1, "Forêt", "#00ff00"), (2, "open water", "#0000ff")]
    assert table.listed == {"ref": ({2, 3}, {4})}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "1,again,,\n", "line 4.*stands twice"),
        (CLEAN + "3.5,half,,\n", "not a whole number"),
        (CLEAN + "3,,,\n", "needs a name"),
        (CLEAN + "3,sand,beige,\n", "not a colour"),
        (CLEAN.replace("2 3", "2,3"), "Quote its lists"),
        ("1,tree\n", "no heading"),
    ],
)
def test_a_faulty_table_is_refused_by_line_and_cause(text, cause):
    with pytest.raises(RssegError, match=cause):
        loaded(text)


def test_another_encoding_is_named():
    with pytest.raises(RssegError, match="CSV UTF-8"):
        loaded(CLEAN, "cp1252")


def test_familiar_names_get_familiar_colours():
    (saved := Path("t.csv")).write_text("code,name\n1,Water\n2,trees\n3,x\n")
    water, trees, other = load_table(saved).legend
    assert (water.colour, trees.colour) == ("#2f74c0", "#1f6b3a") and other.colour not in (water.colour, trees.colour)
