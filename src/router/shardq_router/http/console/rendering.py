"""The templates, and the headers that every page carries."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from shardq_cluster.values.error_text import main_line
from shardq_router.http.console import wording
from shardq_router.http.console.links import chain_link, link, task_link

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
}

templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals.update(
    link=link, chain_link=chain_link, task_link=task_link, section="", problem=""
)
templates.filters.update(
    as_text=wording.as_text,
    count=wording.count,
    counted=wording.counted,
    enum_word=wording.enum_word,
    exact_span=wording.exact_span,
    main_line=main_line,
    relative=wording.relative,
    rough_span=wording.rough_span,
    utc=wording.utc,
    visible=wording.visible,
)
