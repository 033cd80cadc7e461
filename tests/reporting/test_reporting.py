import dataclasses
import html
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from expdesign import InputError, Problem, allocate, feature_task, fit_policy, optimal_design
from expdesign.reporting import Chart, Page, Table, significant
from expdesign.reporting.charts import plot_curves
from expdesign.reporting.heat_map import plot_samples, samples_chart

LABELS = [
    "a_b %&<>",
    "<script>alert(1)</script>",
    r"$\frac{1$ #~^\x",
    "_under_ *star* `tick` a|b",
    "[link](x) ![y] &amp;",
    "*- ε ≤ 1",
]


def curves(**columns):
    return pd.DataFrame({"x": [1, 10, 100], "y": [1, 0.1, 0.01]} | columns)


def labelled_table():
    frame = pd.DataFrame({"label": LABELS, LABELS[0]: 1.5})
    return Table("t", LABELS[2], frame, notes=[*LABELS, "- 1", "1. x"])


def svg_texts(chart):
    return {
        "".join(node.itertext())
        for node in ElementTree.fromstring(chart.render("svg")).iter()
        if node.tag.endswith("text")
    }


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.012345, "0.0123"),
        (12345.6, "12,300"),
        (0.99996, "1.00"),
        (999_960.0, "1.00e6"),
        (-3.14159e-7, "-3.14e-7"),
        (0.0, "0"),
        (np.inf, "∞"),
        (np.nan, ""),
    ],
)
def test_significant_digits(value, text):
    assert significant(value) == text


def test_a_value_shares_its_cell_with_its_limit_and_interval():
    frame = pd.DataFrame(
        {
            "who": ["a", "a", "b"],
            "budget": [1000, 20_000, 1000],
            "x": [1.0, 2.0, 0.0],
            "x_low": [0.5, 1.5, 0.0],
            "x_high": [2.0, np.inf, 0.0],
            "x_limit": ["", "more than", ""],
            "unused": np.nan,
        }
    )
    cells = ["1.00 [0.500, 2.00]", "more than 2.00 [1.50, ∞]", "0"]
    assert [row[2:] for row in Table("t", "T", frame).cells] == [["x"], *([cell] for cell in cells)]
    pivoted = Table("t", "T", frame, pivot=("who", "budget", "x"))
    assert pivoted.cells == [["who", "1,000", "20,000"], ["a", *cells[:2]], ["b", "0", ""]]


def test_a_wide_table_fits_and_keeps_every_cell():
    frame = pd.DataFrame({"problem": ["p" * 30] * 4, "strategy": [*"aabb"], "budget": [1, 2, 3, 4]})
    for k in range(6):
        values = (1 + k + frame["budget"] * 7) * 1e-5
        frame = frame.assign(**{f"m{k}": values, f"m{k}_low": values / 3, f"m{k}_high": values * 7})
    table = Table("", "Wide", frame)
    text = table.to_text(80)
    assert max(map(len, text.splitlines())) <= 80 < len(table.to_text().splitlines()[1])
    assert all(part in text for row in table.cells[1:] for cell in row for part in cell.split(" ", 1))


def test_labels_stay_text_in_markdown():
    table = labelled_table()
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(table.to_markdown())
    for label in LABELS:
        assert f"<td>{html.escape(label)}</td>" in rendered
    for note in table.notes:
        assert f"<p>{html.escape(note)}</p>" in rendered


def test_labels_stay_text_in_html_which_loads_nothing_else():
    chart = Chart("c", LABELS[1] + '"', lambda ax: ax.plot([1, 2]), note=LABELS[1])
    page = Page(LABELS[1], LABELS[1], [labelled_table(), chart], assumptions=LABELS, facts={LABELS[1]: 1})
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, keys: tags.append((tag, dict(keys))),
        texts.append,
    )
    parser.feed(page.to_html())
    assert set(LABELS) <= set(texts)
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}
    assert [keys["src"][:18] for _, keys in tags if "src" in keys] == ["data:image/svg+xml"]


def wide_table(problems, strategies, budgets, scale):
    keys = ["problem", "strategy", "budget"]
    frame = pd.MultiIndex.from_product([problems, strategies, budgets], names=keys).to_frame(index=False)
    x = scale * np.random.default_rng(0).lognormal(0, 3, len(frame))
    frame = frame.assign(
        x=x, x_low=-x / 2, x_high=2 * x, x_limit=np.where(x > 9 * scale, "more than", ""), y=x
    )
    options = {"notes": ["A note, δ = 0.05. " * 20], "bold": {"x": x > scale}, "keys": keys}
    return [
        Table("wide", "Wide", frame, pivot=(*keys, "x"), **options),
        Table("long", "Long", frame, **options),
    ]


def test_latex_shows_every_cell_once():
    table = wide_table(["p", "q"], ["a", "b"], 10 ** np.arange(9), 1.0)[1]
    source = dataclasses.replace(table, bold={}).to_latex(width=120)
    assert source.count(r"\begin{tabular}") > 2 and source.count(r"\label") == 1
    for x in table.frame["x"]:
        assert all(significant(end).replace("-", "$-$") in source for end in (x, -x / 2, 2 * x))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("layout", ["twocolumn", "onecolumn"])
def test_latex_fits_the_column_of_an_article_with_any_labels(tmp_path, layout):
    assert r"a\_b \%\&\textless{}\textgreater{}" in labelled_table().to_latex()
    names = ["uniform", "variance-weighted (stratified)", "W" * 60, "behavior=egreedy:0.1 (oracle)"]
    tables = [
        labelled_table(),
        *wide_table(["FrozenLake8x8-v1", "a very long name " * 9], names, [10, 30, 100, 300, 1000], 1e-3),
        *wide_table(["p"], ["a", "b"], 10 ** np.arange(12), 1e5),
        *wide_table(list("abcdefgh"), names[:2], [10, 100], 1.0),
        *(
            Table("named", f"Saving over {name}, by its budget", curves(), notes=[name * 2])
            for name in ["mine.py:my_long_strategy_name_with_an_optimism_bonus_v2", "W" * 60]
        ),
    ]
    body = "".join(table.to_latex(label=f"t{k}") + r"\clearpage" for k, table in enumerate(tables))
    preamble = rf"\documentclass[{layout}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "t.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode == 0
    assert not re.findall("Overfull.*|Float too large.*", (tmp_path / "t.log").read_text(errors="replace"))
    numbers = re.findall(r"newlabel\{t\d\}\{\{(\d+)", (tmp_path / "t.aux").read_text())
    assert numbers == list("123456789")


def test_plans_and_fits_print_their_rows():
    def rows(result):
        summary, *lines = str(result).splitlines()
        assert summary == repr(result)
        return [line.split() for line in lines]

    plan = allocate(Problem.from_pairs([("s", "a"), ("s", "b")]), 10, strategy="uniform")
    assert [row[:3] for row in rows(plan)[1:]] == [["s", "a", "5"], ["s", "b", "5"]]
    header, *sites = rows(optimal_design([[1, 0], [1, 1], [1, 2]], 10))
    assert [site[header.index("samples")] for site in sites] == ["5", "5"]
    fit = fit_policy(feature_task("riverswim", "polynomial:1"), 600, iterations=2, horizon=6, rng=0)
    assert [row[0] for row in rows(fit)] == ["iteration", "1", "2"]


def test_no_line_joins_a_value_that_is_known_from_one_side():
    frame = curves(y_limit=["more than", "", "less than"])
    ax = plot_curves(frame, x="x", y="y", ax=Figure().subplots())
    (joined,) = (line for line in ax.lines if line.get_linestyle() == "-")
    assert np.isnan(joined.get_ydata()).tolist() == [True, False, True]
    assert {line.get_marker(): line.get_ydata().tolist() for line in ax.lines[1:]} == {"^": [1], "v": [0.01]}


def test_labels_stay_text_in_figures():
    frame = pd.concat([curves(who=label) for label in LABELS])
    chart = Chart("c", "C", lambda ax: plot_curves(frame, x="x", y="y", by="who", ax=ax, title="$a$ b"))
    assert {*LABELS, "$a$ b"} <= svg_texts(chart)
    problem = Problem.from_pairs([("$s_1$", r"$\bad$"), ("$s_1$", "_b")])
    assert {"$s_1$", r"$\bad$", "_b"} <= svg_texts(samples_chart("c", "C", problem, np.array([1.0, 0.0])))


def test_zero_and_infinity_are_drawn_on_the_edges_of_log_axes():
    frame = curves(y=[np.inf, 1, 0], y_low=[1, 0.5, 0], y_high=[np.inf, 2, 0])
    ax = plot_curves(frame, x="x", y="y", ax=Figure().subplots())
    bottom, top = ax.get_ylim()
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert 0.3 < bottom < 0.5 < 2 < top < 3
    assert {line.get_marker(): line.get_xydata().tolist() for line in ax.lines[1:]} == {
        "v": [[100, bottom]],
        "^": [[1, top]],
    }


@pytest.mark.parametrize(("states", "actions", "each"), [(5, 2, 2), (400, 6, 6), (713, 25, 3), (30, 90, 90)])
def test_the_heat_map_has_one_visible_cell_for_each_pair(states, actions, each):
    problem = Problem.from_pairs([(s, (s + a) % actions) for s in range(states) for a in range(each)])
    samples = 1.0 + np.arange(problem.n_pairs)
    cells = plot_samples(problem, samples, ax=Figure().subplots()).images[0].get_array()
    assert np.sort(cells.compressed()).tolist() == samples.tolist()
    assert max(cells.shape) <= 100


def test_the_heat_map_pools_pairs_that_would_be_too_small_to_see():
    problem = Problem.from_pairs([(s, a) for s in range(20_000) for a in range(3)])
    cells = plot_samples(problem, np.arange(1.0, 60_001), ax=Figure().subplots()).images[0].get_array()
    assert cells.compressed().tolist() == np.arange(5.5, 60_000, 10).tolist()


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_figures_are_saved_by_their_suffix_and_repeat_exactly(tmp_path, suffix, start):
    def chart():
        return Chart("c", "C", lambda ax: plot_curves(curves(), x="x", y="y", ax=ax))

    chart().save(tmp_path / f"c.{suffix.upper()}")
    assert (tmp_path / f"c.{suffix.upper()}").read_bytes() == chart().render(suffix)
    assert chart().render(suffix).startswith(start)
    with pytest.raises(InputError, match="must end in"):
        chart().save(tmp_path / "c.docx")


def test_letters_that_the_font_lacks_give_one_warning_and_none_for_svg(recwarn):
    chart = Chart("c", "c", lambda ax: ax.set_title("\u65e5\u672c\u8a9e"))
    assert "\u65e5\u672c\u8a9e" in chart.render("svg").decode() and not recwarn
    chart.render("png")
    assert ["boxes in PNG" in str(each.message) for each in recwarn] == [True]


def test_a_column_of_single_digits_is_still_a_markdown_table():
    text = Table("t", "Digits", pd.DataFrame({"name": ["a"], "8": [0]})).to_markdown()
    assert "<table>" in MarkdownIt().enable("table").render(text)
