"""The templates, and the headers that every page carries."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from shardq_cluster.values.error_text import cause, exception_lines
from shardq_cluster.values.left_tasks import what_is_left
from shardq_cluster.values.words import counted, shards_away, shards_named
from shardq_router.http.console import inputs, wording
from shardq_router.http.console.links import chain_link, link, task_link
from shardq_router.http.console.preconditions import as_seen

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
    link=link, chain_link=chain_link, task_link=task_link, section="", refresh=2
)
templates.filters.update(
    as_text=wording.as_text,
    as_seen=as_seen,
    as_typed=inputs.as_typed,
    cause=cause,
    count=wording.count,
    counted=counted,
    enum_word=wording.enum_word,
    exact_span=wording.exact_span,
    exception_lines=exception_lines,
    innermost_frame=wording.innermost_frame,
    main_line=wording.headline,
    operation_verb=wording.operation_verb,
    what_is_left=what_is_left,
    relative=wording.relative,
    rough_span=wording.rough_span,
    share_done=wording.share_done,
    shards_away=shards_away,
    shards_named=shards_named,
    shortened=wording.shortened,
    short_span=wording.short_span,
    state_word=wording.state_word,
    utc=wording.utc,
    visible=wording.visible,
)
