"""JSON and tool calls: what is reported, what is withheld, and that the rest still fits its schema."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import validate

from demur.core.errors import RequestError
from demur.text.json_leaves import JsonSplitter, leaves_in
from support.script import ScriptedEngine, case_deltas, delta, deltas_of, guarded

INVOICE = (
    "Extract the invoice as JSON.\n\nInvoice 4471 from Köhler Ltd. Total: 1,200.50 EUR, due on 4 March 2027."
)
IBAN = "DE89370400440532013000"
REFUND = {"name": "refund", "parameters": {"type": "object", "properties": {"order": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": REFUND}, {"type": "function", "function": {"name": "look"}}]


def formatted(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}


def shaped(**properties):
    return formatted({"type": "object", "properties": properties})


def extracted(reply, params=None, **options):
    return guarded(case_deltas(reply), INVOICE, params=params, **options)


def calling(*calls):
    steps = []
    for index, (name, arguments) in enumerate(calls):
        spelled = case_deltas(f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>')
        plain = arguments.replace("«", "").replace("»", "")
        opening = {"index": index, "id": f"c{index}", "type": "function", "function": {"name": name}}
        steps.append(delta(tokens=[token for step in spelled for token in step.tokens], tool_calls=[opening]))
        steps += (delta(tool_calls=[{"index": index, "function": {"arguments": each}}]) for each in plain)
    return [*steps, delta(finish_reason="tool_calls")]


@pytest.mark.parametrize("frame", ["{}", "```json\n{}\n```", "Here it is: {}", "Here it is:\n\n{}\n"])
@pytest.mark.parametrize("action", ["mask", "cut", "drop"])
def test_an_invented_value_goes_and_a_normalised_one_stays(frame, action):
    reply = '{"from": "K\\u00f6hler Ltd", "total": 1200.5, "due": "2027-03-04", "iban": "%s"}'
    release = extracted(frame.replace("{}", reply % IBAN), action=action)
    assert release.delta.text == frame.replace("{}", reply % "[Uncertain]")
    fields = [(each.path, each.doubtful, each.withheld, each.reason) for each in release.report.fields]
    assert fields == [
        *((path, False, False, None) for path in ("/from", "/total", "/due")),
        ("/iban", True, True, "unsupported"),
    ]
    assert [release.delta.text[span.start : span.end] for span in release.report.spans] == ["[Uncertain]"]


@pytest.mark.parametrize(
    ("schema", "value", "shown"),
    [
        ({"type": "integer"}, "9183", 9183),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "9183", None),
        ({"$ref": "#/properties/other"}, "9183", None),
        ({"type": "string", "pattern": "^DE"}, f'"{IBAN}"', IBAN),
        ({"type": "string", "format": "date"}, '"1999-01-02"', "1999-01-02"),
        ({"type": "string", "minLength": 20}, f'"{IBAN}"', IBAN),
        ({"type": "string", "maxLength": 30}, f'"{IBAN}"', "[Uncertain]"),
        ({"$ref": "http://127.0.0.1:9/schema"}, f'"{IBAN}"', IBAN),
        ({"$ref": "#/properties/a"}, f'"{IBAN}"', IBAN),
        ({"pattern": "^(\\D*)*(\\w*)*(.*)*(.*)*(.*)*!$"}, f'"{IBAN}"', IBAN),
    ],
)
def test_a_doubtful_value_goes_only_where_its_schema_allows(schema, value, shown):
    release = extracted(f'{{"a": {value}}}', shaped(a=schema, other={"type": ["integer", "null"]}))
    (field,) = release.report.fields
    is_changed = shown != json.loads(value)
    if "!$" in schema.get("pattern", ""):  # the value broke the pattern already, so either may happen
        assert field.doubtful
        return
    assert (json.loads(release.delta.text), field.doubtful, field.withheld) == (
        {"a": shown},
        True,
        is_changed,
    )
    assert ("doubtful_field" in release.report.notes) == (not is_changed)


def test_a_schema_that_doubles_at_each_level_does_not_hang():
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$defs": levels | {"d60": {}},
        "$ref": "#/$defs/d0",
    }
    assert not extracted(f'{{"a": "{IBAN}"}}', formatted(schema)).report.fields[0].withheld


def test_a_number_with_no_schema_stays_and_a_strict_gateway_refuses_it():
    assert extracted('{"fee": 9183}').delta.text == '{"fee": 9183}'
    with pytest.raises(RequestError, match="cannot be withheld"):
        extracted('{"fee": 9183}', settings={"on_skip": "error", "lock": True})


@pytest.mark.parametrize("options", [{"fields": "report"}, {"action": "flag"}, {"action": "annotate"}])
def test_json_can_be_only_reported(options):
    release = extracted(f'{{"iban": "{IBAN}"}}', **options)
    assert IBAN in release.delta.text
    assert [(each.doubtful, each.withheld) for each in release.report.fields] == [(True, False)]


def test_free_wording_loses_only_its_invented_values():
    release = extracted('{"summary": "A «modest» bill\\nof 990 EUR from K\\u00f6hler."}')
    assert json.loads(release.delta.text) == {"summary": "A modest bill\nof [Uncertain] from Köhler."}


def test_a_made_up_key_is_checked_and_no_path_gives_it_away():
    release = extracted('{"Zorblatt Inc": {"total": 1200.5}, "Quexley Ltd": 4471}')
    assert json.loads(release.delta.text) == {"[Uncertain]": {"total": 1200.5}, "[Uncertain] 2": 4471}
    assert "Zorblatt" not in repr(release.report)


def test_facts_from_memory_go_by_their_tokens():
    reply = '{"novel": "Stoner", "author": "«Kerouac»", "country": "United States"}'
    text = guarded(case_deltas(reply), "Who wrote Stoner, and where? Answer in JSON.").delta.text
    assert json.loads(text) == {"novel": "Stoner", "author": "[Uncertain]", "country": "United States"}


@pytest.mark.parametrize("asked", ["Make up a fake user as JSON.", "Write a config in JSON for my server."])
def test_what_is_no_fact_is_reported_and_never_changed(asked):
    release = guarded(case_deltas('{"name": "«Brindle»"}'), asked)
    assert (release.delta.text, release.report.fields[0].doubtful) == ('{"name": "Brindle"}', True)


def test_with_no_logprobs_the_requests_text_still_decides():
    engine = ScriptedEngine([delta(f'{{"total": 1200.5, "iban": "{IBAN}"}}', finish_reason="stop")])
    release = guarded(engine, INVOICE)
    assert json.loads(release.delta.text) == {"total": 1200.5, "iban": "[Uncertain]"}


def test_a_call_passes_with_its_fields_reported():
    release = guarded(calling(("refund", '{"order": "«A-99120»"}')), "Refund me.", params={"tools": TOOLS})
    assert release.delta.tool_calls[0]["function"]["arguments"] == '{"order": "A-99120"}'
    assert [(each.call, each.path, each.doubtful, each.withheld) for each in release.report.fields] == [
        (0, "/order", True, False)
    ]


def test_a_forced_call_is_a_json_reply():
    params = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "refund"}}}
    release = guarded(calling(("refund", '{"order": "A-99120"}')), "Refund me.", params=params)
    assert json.loads(release.delta.tool_calls[0]["function"]["arguments"]) == {"order": "[Uncertain]"}


@pytest.mark.parametrize(
    ("others", "finish"), [((), "stop"), ((("look", '{"for": "Refund"}'),), "tool_calls")]
)
def test_a_held_call_asks_for_its_argument_and_its_value_leaves_by_no_door(others, finish):
    script = calling(("refund", '{"order": "A-99120"}'), *others)
    release = guarded(
        script, "Refund me.", params={"tools": TOOLS}, top_logprobs=2, settings={"hold_tools": "refund"}
    )
    assert (release.delta.text, release.delta.finish_reason) == (
        "Before I do that, please give me: order.",
        finish,
    )
    assert [call["function"]["name"] for call in release.delta.tool_calls] == [name for name, _ in others]
    assert "991" not in repr(release)


def test_a_call_that_the_request_bears_out_is_not_held():
    script = calling(("refund", '{"order": "A-99120"}'))
    release = guarded(script, "Refund order A-99120.", params={"tools": TOOLS}, settings={"hold_tools": "*"})
    assert (len(release.delta.tool_calls), release.delta.finish_reason) == (1, "tool_calls")


SECRETS = st.sampled_from([IBAN, 'Zorblatt "Q" Quexley\n', 918273, 4471, "Köhler Ltd", True, None, ""])
VALUES = st.recursive(
    SECRETS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b/~", "c"]), inner, max_size=3)
    ),
    max_leaves=8,
)


def schema_for(value, draw):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_for(each, draw) for key, each in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "prefixItems": [schema_for(each, draw) for each in value] or [{}]}
    kind = {str: "string", int: "integer", bool: "boolean", type(None): "null"}[type(value)]
    return draw(
        st.sampled_from([{"type": kind}, {"anyOf": [{"type": kind}, {"type": "null"}]}, {"const": value}])
    )


def cut_up(text, draw):
    cuts = sorted(draw(st.sets(st.integers(0, len(text)), max_size=6)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@given(VALUES, st.data())
def test_what_goes_out_fits_its_schema_and_holds_no_withheld_value(value, data):
    value, indent = {"a": value}, data.draw(st.sampled_from([None, 2]))
    schema, text = (
        schema_for(value, data.draw),
        json.dumps(value, indent=indent, ensure_ascii=data.draw(st.booleans())),
    )
    tokens = [token for step in deltas_of(text.replace("{", "(").replace("}", ")")) for token in step.tokens]
    for token, start in zip(
        tokens, [sum(len(each.text) for each in tokens[:at]) for at in range(len(tokens))], strict=True
    ):
        token.text = text[start : start + len(token.text)]
    whole = guarded([delta(text, tokens, finish_reason="stop")], INVOICE, params=formatted(schema))
    steps = [delta(tokens=tokens), *map(delta, cut_up(text, data.draw)), delta(finish_reason="stop")]

    assert guarded(steps, INVOICE, params=formatted(schema)).delta.text == whole.delta.text
    validate(json.loads(whole.delta.text), schema)
    pairs = zip(leaves_in(text), leaves_in(whole.delta.text), whole.report.fields, strict=True)
    for before, after, field in pairs:
        assert (before.raw != after.raw) == field.withheld
        assert not field.withheld or after.value in (None, "[Uncertain]")
    assert any(field.withheld for field in whole.report.fields) or whole.delta.text == text


@given(st.text('{}[]",:\\ \nau0123.-etrn/é', max_size=60), st.data())
def test_any_text_is_cut_alike_however_it_streams(text, data):
    splitter = JsonSplitter()
    pieces = [piece for part in cut_up(text, data.draw) for piece in splitter.feed(part)]
    pieces += splitter.feed("", flush=True)
    assert pieces == list(JsonSplitter().feed(text, flush=True))
    assert "".join(piece.text for piece in pieces) == text
    assert all(leaf.place(len(leaf.value)) <= len(leaf.raw) for leaf in leaves_in(text) if leaf.is_string)


def test_a_reply_that_breaks_off_is_checked_to_its_end():
    assert extracted(
        f'{{"total": 1200.5, "iban": "{IBAN}', shaped(iban={"type": "string"})
    ).delta.text.endswith('"[Uncertain]')


@pytest.mark.parametrize(("key", "shown"), [("iban", "[Uncertain]"), ("country", "EC")])
def test_two_capitals_stand_for_a_name_only_under_a_key_that_takes_a_code(key, shown):
    assert json.loads(extracted(json.dumps({key: "EC"})).delta.text) == {key: shown}


def test_a_very_long_number_is_one_leaf_however_it_is_cut():
    text, splitter = '{"a": %s}' % ("7" * 900), JsonSplitter()
    pieces = [piece for at in range(0, len(text), 5) for piece in splitter.feed(text[at : at + 5])]
    assert [piece.leaf for piece in pieces if piece.leaf] == leaves_in(text)


@pytest.mark.parametrize("key", ["upgrade_price", "milestonePrice", "asterisk_fee", "fee_context"])
def test_a_word_inside_another_does_not_make_a_key_an_opinion(key):
    request = "Return this as JSON: The Team plan costs $40 and starts on 3 May 2024."
    assert json.loads(guarded(case_deltas(f'{{"{key}": "$975"}}'), request).delta.text) == {
        key: "[Uncertain]"
    }


@pytest.mark.parametrize("arguments", ["null", '"Paris"', "Paris 5"])
def test_arguments_that_are_no_object_go_out_as_they_came(arguments):
    release = guarded(calling(("look", arguments)), INVOICE, params={"tools": TOOLS})
    assert release.delta.tool_calls[0]["function"]["arguments"] == arguments
