"""Making a student's markdown safe to show in the marker's browser."""

import re

# Markdown becomes a page in the marker's browser. A space turns a tag, a script link or a TeX
# command that makes links back into text, and leaves code and formulas readable.
_ACTIVE = re.compile(
    r"<(?=[A-Za-z/!?])|\](?=:)|\\(?=href|require|html|style|class|cssId)"
    r"|\](?=\((?!https?://|attachment:|data:image/(?:png|jpeg);))"
)


def inert(markdown: str) -> str:
    """Markdown that can show text, formulas and pictures, and run nothing."""
    return _ACTIVE.sub(r"\g<0> ", markdown)
