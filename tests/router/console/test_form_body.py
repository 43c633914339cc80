from urllib.parse import urlencode

import pytest

from shardq_cluster.errors import Invalid
from shardq_router.http.console.form_body import fields_of


def test_any_text_arrives_as_it_was_typed():
    every_character = "".join(map(chr, range(0x300)))
    fields = {every_character: every_character, "a": "=41 %41_+ \r\n=\n ", "empty": ""}
    assert fields_of(urlencode(fields).encode()) == fields
    assert fields_of(b"header=a=42&&bad=%ff") == {"header": "a=42", "bad": "\ufffd"}


def test_a_form_has_a_bounded_number_of_fields():
    with pytest.raises(Invalid, match="1,000 fields"):
        fields_of(b"a&" * 1000)
