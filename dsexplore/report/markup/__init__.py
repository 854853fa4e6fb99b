"""Static HTML, and the style sheet that results and widgets share. Every value is escaped and redacted."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from dsexplore.base.secrets import redact_sources

FOLDER = Path(__file__).parent
STYLE = (FOLDER / "style.css").read_text(encoding="utf-8")
CODE_SPAN = re.compile(r"(?<![^\s(])`([^`\n]+)`(?![\w`])")  # as a message quotes a line of code


def _with_code(text: str) -> Markup:
    return Markup(CODE_SPAN.sub(r"<code>\1</code>", str(escape(redact_sources(text)))))


def _without_secrets(value: Any) -> Any:
    is_markup = hasattr(value, "__html__")  # whose values have been through here already
    return redact_sources(value) if isinstance(value, str) and not is_markup else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=_without_secrets,
    )
    environment.globals["style"] = STYLE
    environment.filters["with_code"] = _with_code
    return environment


def render_html(template: str, **values: Any) -> str:
    """Fill one of the templates in this folder."""
    return _environment().get_template(template).render(**values)
