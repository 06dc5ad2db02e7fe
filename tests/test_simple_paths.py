"""A simple path runs as a plain function. Rules rest on it, so it must always agree with the library."""

import json

import jmespath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmline.base.errors import BadReference
from warmline.base.paths import Path

scalars = st.sampled_from([None, True, False, 0, 1, -1, 0.0, 1.0, 100, 100.5, "", "a", "ab", "1"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)
lookups = st.sampled_from(["@", "a", "b", "a.b", "a[0]", "a[-1]", "[1]", "b[-3].a"])
constants = scalars.map(lambda value: f"`{json.dumps(value)}`")
operators = st.sampled_from(["==", "!=", "<", "<=", ">", ">="])
paths = st.recursive(
    lookups | constants,
    lambda inner: st.one_of(
        st.builds("({}) {} {}".format, inner, operators, constants),
        st.builds("{} {} ({})".format, constants, operators, inner),
        st.builds("({}) {} ({})".format, inner, st.sampled_from(["&&", "||"]), inner),
        st.builds("!({})".format, inner),
        st.builds("{}_with({}, 'a')".format, st.sampled_from(["starts", "ends"]), inner),
    ),
    max_leaves=3,
)


def found(search, refusals):
    try:
        return repr(search())
    except refusals:
        return "refused"


@settings(max_examples=600)
@given(paths, st.lists(values, min_size=4, max_size=4))
def test_it_finds_what_the_library_finds(text, subjects):
    path = Path.parse(text)
    assert path.is_simple
    for value in [*subjects, {"a": subjects[0], "b": subjects[1]}]:
        ours = found(lambda: path.search(value), BadReference)  # noqa: B023
        assert ours == found(lambda: jmespath.search(text, value), (TypeError, ValueError))  # noqa: B023


@pytest.mark.parametrize(
    "text", ["a == b", "a == `[1]`", "a[*].b", "a[1:]", "contains(a, 'x')", "starts_with(a, b)", "`NaN`"]
)
def test_a_path_whose_cost_can_grow_or_that_may_give_no_json_is_not_simple(text):
    assert not Path.parse(text).is_simple
