"""Showing a student's Markdown to the marker, with its text intact and nothing run or fetched.

The formgrader puts any HTML in a Markdown cell straight into its page. So we render the text with
the formgrader's own parser, less its rules for HTML, links and remote images. Where those rules
would have made a difference, the cell gets our HTML in place of the Markdown.
"""

import re
from html import escape, unescape
from typing import Any

from mistune import InlineState
from nbconvert.filters import markdown_mistune as stock

MAX_RENDERED = 20_000
"""A longer text is shown without formatting, because parsing it could take minutes."""

Pictures = dict[str, dict[str, str]]

_PICTURE = (
    r"!\[(?P<alt>[^]\n]{0,200})\]"
    r"\((?P<picture>attachment:[^)\n]{1,200}|data:image/(?:png|jpeg);base64,[A-Za-z0-9+/=]+)\)"
)
_TAG = re.compile(r"<[A-Za-z/!?]")
# The commands with which MathJax makes links, fetches files or styles the page.
_ACTIVE_TEX = re.compile(r"\\(?:href|require|html|style|class|cssId|bbox|mmlToken|includegraphics)")
_NOT_PLAIN = re.compile(rf"{_TAG.pattern}|{_ACTIVE_TEX.pattern}|\][(:]|&|mermaid")


def inert(markdown: str, pictures: Pictures | None = None) -> str:
    """The source of a Markdown cell that shows this text, its formulas and its pasted pictures."""
    if not _NOT_PLAIN.search(markdown):
        return markdown
    if len(re.sub(_PICTURE, "", markdown)) > MAX_RENDERED:
        return _block(f'<pre style="white-space:pre-wrap">{escape(markdown)}</pre>', math=False)
    html = _render(markdown, pictures or {})
    math = not _ACTIVE_TEX.search(unescape(html))
    # JupyterLab has another parser, which might take for a tag or an image what ours does not.
    doubtful = _TAG.search(markdown) or "![" in re.sub(_PICTURE, "", markdown)
    if math and not doubtful and html == _render_as_stock(markdown, pictures or {}):
        return markdown
    return _block(html, math)


def _block(html: str, math: bool) -> str:
    """HTML on a single line, which Markdown passes on without reading it again."""
    start = "<div>" if math else '<div class="tex2jax_ignore mathjax_ignore">'
    one_line = re.sub(r"\r\n?|\n", "&#10;", html)
    return f"{start}{one_line}</div>"


class _Renderer(stock.IPythonRenderer):
    def block_mermaidjs(self, code: str) -> str:
        """A diagram can hold remote images, so its code is shown."""
        return self.block_code(code)


def _render(markdown: str, pictures: Pictures) -> str:
    def picture(parser: Any, match: re.Match[str], state: InlineState) -> int:
        url = match["picture"]
        if url.startswith("data:") or url.removeprefix("attachment:") in pictures:
            alt = [{"type": "text", "raw": match["alt"]}]
            state.append_token({"type": "image", "children": alt, "attrs": {"url": url}})
        else:
            state.append_token({"type": "text", "raw": match[0]})
        return match.end()

    block, inline = stock.MathBlockParser(), stock.MathInlineParser(hard_wrap=False)
    for rules in (block.rules, block.list_rules, block.block_quote_rules, inline.rules):
        rules[:] = [rule for rule in rules if not re.search("html|^(ref_)?link$|^auto_", rule)]
    inline.register("pasted_picture", _PICTURE, picture)
    renderer = _Renderer(
        escape=True, allow_harmful_protocols=False, attachments=pictures, exclude_anchor_links=True
    )
    return stock.MarkdownWithMath(renderer, block, inline).render(markdown)


def _render_as_stock(markdown: str, pictures: Pictures) -> str | None:
    renderer = stock.IPythonRenderer(escape=False, attachments=pictures, exclude_anchor_links=True)
    try:
        return stock.MarkdownWithMath(renderer).render(markdown)
    except stock.InvalidNotebook:  # it names a picture that is not there
        return None
