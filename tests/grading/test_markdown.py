"""A written answer reaches the marker with its text unchanged, and loads and runs nothing."""

import pytest
from bs4 import BeautifulSoup
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

from bnlib.grading.markdown import MAX_RENDERED, inert

PICTURES = {"photo.png": {"image/png": "AAAA"}}
PIECES = [
    *("![a](https://example.invalid/a.png)", "![a][b]", "[b]: https://example.invalid/b.png"),
    *("<img src=x>", "<script>1</script>", "<div>", "</div>", "<!--", "-->", "<javascript:1>"),
    *("[a](javascript:1)", "![a](attachment:photo.png)", "![a](attachment:gone.png)"),
    *("`", "```", "```mermaid\n", "$", "$$", "\\", "\n", "\n\n", "\r", "    ", "> ", "- ", "# "),
    *("|a|\n|-|\n", "|", "*", "[", "]", "(", ")", "!", "<", '"', "&", "&#92;", "x", ": "),
    *("href{a}{b}", "\\begin{a}", "\\end{a}", "https://example.invalid/"),
]
HARMLESS = {
    *("div", "p", "pre", "code", "span", "em", "strong", "del", "br", "hr", "blockquote", "a"),
    *("ul", "ol", "li", "dl", "dt", "dd", "table", "thead", "tbody", "tr", "th", "td", "img"),
    *(f"h{level}" for level in range(1, 7)),
}


def shown(text):
    """The answer as the formgrader renders it."""
    renderer = IPythonRenderer(escape=False, attachments=PICTURES, exclude_anchor_links=True)
    return BeautifulSoup(MarkdownWithMath(renderer).render(inert(text, PICTURES)), "html.parser")


@pytest.mark.parametrize(
    "text",
    [
        "The output w[i](x) of unit i.",
        "x[a]: the a-th row",
        "[a]: b",
        "If a<b and c>d, then <b> is no tag.",
        "![plot](https://example.invalid/plot.png)",
        "![gone](attachment:gone.png)",
        "$w[i](x) <y$ and $\\href{https://example.invalid}{y}$",
        "<b>" + "[" * MAX_RENDERED,
    ],
    ids=lambda text: text[:20],
)
def test_the_marker_reads_what_the_student_typed(text):
    page = shown(text)
    assert page.get_text().strip() == text
    assert not page.select("img, b")


@pytest.mark.parametrize(
    "text",
    ["`w[i](x)` and $x[a]:$", "```\nif x[a]:\n    f[i](x)\n```", "![me](attachment:photo.png)"],
)
def test_harmless_markdown_is_stored_as_it_is(text):
    assert inert(text, PICTURES) == text


def test_formatting_formulas_and_pasted_pictures_still_show():
    page = shown("**w[i](x)** <u> $a<b$\n\n![](attachment:photo.png) ![](data:image/png;base64,BB)")
    assert page.strong.text == "w[i](x)"
    assert "$a<b$" in page.text
    assert not page.select(".tex2jax_ignore")
    sources = [image["src"] for image in page.select("img")]
    assert sources == ["data:image/png;base64,AAAA", "data:image/png;base64,BB"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
@example("$&#92;href{a}{b}$ &#92;href{a}{b}")
@example("> " * 500 + "<img src=x>")
@example("*[" * 3000 + "<img src=x>" + "](x)*" * 100)
def test_nothing_loads_or_runs(text):
    page = shown(text)
    for tag in page.find_all():
        assert tag.name in HARMLESS
        assert tag.attrs.keys() <= {"class", "style", "src", "alt", "href", "start"}
        assert tag.get("src", "data:image/png").startswith("data:image/png")
        assert tag.get("href", "https://").startswith(("https://", "#"))
        assert "mermaid" not in tag.get("class", [])
    assert "\\href" not in page.text or page.select(".tex2jax_ignore")
