import traceback

import pytest

from shardq_cluster.values.error_text import error_kind, exception_lines, main_line
from tests.cli.conftest import Cli
from tests.router.console.scenes import chained_traceback, kill, kill_each, traceback_of


def test_the_main_line_of_a_traceback_is_its_last_exception():
    noted = ValueError("two\nlines")
    noted.add_note("while charging")
    assert main_line(traceback_of(noted)) == "ValueError: two"
    assert exception_lines(chained_traceback()) == [
        "TimeoutError: timed out",
        "RuntimeError: do not retry",
    ]
    assert main_line(traceback_of(KeyError("k"), cause=OSError("never raised"))) == "KeyError: 'k'"
    assert main_line("HTTP 500\n" + traceback_of(noted)) == "HTTP 500"
    assert main_line("Traceback lost\nKeyError: 1") == "KeyError: 1"


def test_the_main_line_of_an_exception_group_is_a_member():
    try:
        raise KeyError("cents")
    except KeyError as member:
        group = ExceptionGroup("in a TaskGroup", [member])
    try:
        raise group
    except ExceptionGroup:
        assert main_line(traceback.format_exc()) == "KeyError: 'cents'"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("order 81 not found.", "order * not found."),
        ("S3Error: no key a/1,024.5/b", "S3Error: no key a/*/b"),
        ("psycopg2.DataError: cus_9Xk at 10.0.0.1:5432", "psycopg2.DataError: * at *"),
        ("GET 'https://a.example/x?y=z' gave HTTP 503", "GET '*' gave HTTP 503"),
        ("job 550e8400-e29b-41d4-a716-446655440000 of deadbeef", "job * of *"),
        ("no mailbox ann@example.com", "no mailbox *"),
        ("KeyError: 'cents'", "KeyError: 'cents'"),
        ("", ""),
    ],
)
def test_a_kind_has_no_ids_numbers_or_addresses(error, kind):
    assert error_kind(error) == kind


@pytest.mark.parametrize(
    ("error", "one", "other"),
    [
        ("HTTP/1.1 {} from upstream", 503, 400),
        ("HTTP/2 {}", 503, 400),
        ("openai.APIError: Error code: {} - try later", 429, 401),
        ("SMTP {} no luck", 550, 421),
        ("SMTPDataError: ({}, b'no luck')", 550, 421),
        ("HTTPError: {} Server Error for url", 502, 504),
        ("Server error '{}' for url", "503 Service Unavailable", "502 Service Unavailable"),
        ('ApiError: {{"status_code": {}}}', 409, 402),
        ("StatusCode={}", 409, 402),
        ("the gateway returned {}", 500, 403),
        ("OSError: [Errno {}] failed", 104, 111),
        ("returned non-zero exit status {}.", 1, 137),
        ("SQLSTATE {}", "40001", "40P01"),
        ("ORA-{}: failed", "00942", "01017"),
        ("{} is down", "s3", "auth0"),
        ("{} is down", "EC2", "k8s"),
        ("{}.timeout", "s3", "auth0"),
        ("cannot read {}", "utf-8", "base64"),
    ],
)
def test_codes_and_names_keep_kinds_apart(error, one, other):
    assert error_kind(error.format(one)) != error_kind(error.format(other))
    of_order = [error_kind(f"{error.format(one)} for order {number}") for number in (81, 404)]
    assert of_order[0] == of_order[1]


@pytest.mark.parametrize(
    "error",
    [
        "order {} not found",
        "{} rows were rejected",
        "user{} is locked",
        "worker-{} is gone",
        "timed out after {}s",
        "zip code {}12 is unknown",
        "promo code SAVE{} has expired",
        "the query returned {} rows",
        "error: {} items failed",
        "no key a{}f9c",
    ],
)
def test_numbers_that_only_look_like_codes_do_not_split_a_kind(error):
    assert len({error_kind(error.format(number)) for number in (404, 503, 250)}) == 1


@pytest.mark.parametrize("field", ["error_line", "error_kind"])
def test_a_row_selects_exactly_its_tasks_among_chained_tracebacks(api, queue, field):
    kill(api, queue, 15, traceback_of(TimeoutError("timed out")), "plain")
    kill(api, queue, 10, chained_traceback(), "chained")
    kill(api, queue, 3, "TimeoutError: timed out twice", "longer")
    kill(api, queue, 2, "", "silent")
    summary = api.call("SummarizeErrors", filter={"queue": queue}, by_kind=field == "error_kind")
    assert [group.count for group in summary.groups] == [15, 10, 3, 2]
    for group in summary.groups:
        assert len(api.list_tasks(queue=queue, **{field: group.error})) == group.count

    wanted = {"queue": queue, field: summary.groups[0].error}
    assert api.operate("RetryTasks", filter=wanted).changed == 15
    assert {task.key[:5] for task in api.pull_exactly(queue, 15)} == {"plain"}


def test_errors_are_grouped_by_kind_and_any_cut_is_stated(cluster, api, queue):
    kill_each(api, queue, [f"order {number} not found" for number in range(280)], "a")
    kill(api, queue, 20, "card declined", "b")
    cli = Cli(cluster.target)
    assert "Not shown: 181 tasks with 181 rarer errors" in cli("errors", queue).output
    rows = cli.table("errors", queue, "--by-kind")[1:]
    assert [row[:2] for row in rows] == [["280", "order * not found"], ["20", "card declined"]]
    assert "280 retried" in cli("bulk", "retry", queue, "--error-kind", rows[0][1], "--yes").output
