"""Text that nobody would write. Where the work grew with the square of its size, these would not end."""

import json

import pytest

import demur
from demur.text.passages import find_sources
from demur.text.statements import Passage, statements_in
from support.prices import ASKED, INVENTED, LISTED, MASKED, MESSAGES, PRICES

SIZE = 1_000_000
FILLINGS = [
    *("a", "7", " ", "\n", "价", "?", "$=", "“a. B ", "word ", "<source>", "</source>", "<query>"),
    *("{", "[", "[\n", '<a b="' + "c" * 390 + ">"),
]


def statements(text):
    return list(statements_in(Passage(text)))


@pytest.mark.parametrize("unit", FILLINGS, ids=lambda unit: ascii(unit[:10]))
def test_a_price_list_is_found_after_a_megabyte_of_one_thing(unit):
    text = f"{unit * (SIZE // len(unit))}\nAnswer from this price list.\n{PRICES}"
    finding = find_sources([{"role": "user", "content": f"{text}\n{ASKED}"}])
    assert finding.sources.question == ASKED
    assert finding.is_about
    found = [each for passage in finding.sources.passages for each in statements_in(passage)]
    (place,) = (each.evidence().place for each in found if each.text == LISTED)
    assert text[place["start"] : place["end"]] == LISTED
    assert max(len(each.text) for each in found) < 1000


@pytest.mark.parametrize("unit", ["a", "7", "{", "<source>"])
def test_a_reply_is_checked_beside_a_megabyte_of_one_thing(unit):
    assert demur.check(MESSAGES, INVENTED, passages=[unit * (SIZE // len(unit)), PRICES])["text"] == MASKED


def test_a_long_line_is_cut_between_its_sentences():
    sentences = [f"Part {number} weighs 2.5 kg and comes from Dr. Okafor." for number in range(2000)]
    text = " ".join(sentences)
    assert [text[each.start : each.end] for each in statements(text)] == sentences


def test_json_of_any_depth_keeps_its_leaves():
    depth = 30_000
    found = statements('{"a":1,"b":' * depth + '{"price": 49}' + "}" * depth + f"\n{LISTED}")
    assert len(found) == depth + 2
    assert [(each.key, each.text) for each in found[-2:]] == [("price", "49"), ("", LISTED)]


@pytest.mark.parametrize(
    "text",
    [
        "# {long}\n" + "It is so.\n" * 2000,
        "a|{long}\n" + "b|c\n" * 2000,
        "a|" * 2000 + "\n{long}|" + "b|" * 1999,
        '{"{long}": "' + "It is so. " * 2000 + '"}',
    ],
    ids=["heading", "column", "row", "key"],
)
def test_what_many_statements_repeat_is_kept_short(text):
    found = statements(text.replace("{long}", "Word " * 20_000))
    assert len(found) >= 2000
    assert 100 < max(len(each.in_full() + each.context) for each in found) < 2500


@pytest.mark.parametrize("end", ["", '"', '"no', '"note":', '"note": "it breaks o', '"seats": 5'])
def test_prose_after_json_that_breaks_off_is_still_read(end):
    found = [each.text for each in statements(f'{{"plan": "Solo", "price": 9, {end}\n\n{PRICES}')]
    assert {"Solo", "9", LISTED} <= set(found)


def test_json_may_spell_half_of_an_emoji():
    result = json.dumps({"note": f"It is cut: \ud83d. {PRICES}"})
    assert demur.check([MESSAGES[1], {"role": "tool", "content": result}], INVENTED)["text"] == MASKED


def test_a_name_reaches_the_leaves_of_its_own_object_only():
    plans = [{"name": "Solo", "cost": {"monthly": 9}}, {"name": "Team", "cost": {"monthly": 49}}]
    contexts = {each.text: each.context.split() for each in statements(json.dumps(plans))}
    assert (contexts["9"][0], contexts["49"][0], "Solo" in contexts["49"]) == ("Solo", "Team", False)


@pytest.mark.parametrize("role", ["user", "system", "tool"])
def test_a_price_list_is_found_among_many_tiny_messages(role):
    messages = [MESSAGES[0], *[{"role": role, "content": "ok"}] * 9_998, MESSAGES[1]]
    assert demur.check(messages, f"{INVENTED} {LISTED}")["text"] == f"{MASKED} {LISTED}"


def test_a_question_of_many_parts_beside_many_long_texts():
    notes = [
        {"role": "user", "content": "I like my " + "$" + "=" * 19_000 + "\n" + "tea and cake " * 70}
    ] * 21
    question = "Why" + " and why" * 70 + "?"
    finding = find_sources([*notes, {"role": "user", "content": question}])
    assert (finding.is_about, len(finding.sources.passages)) == (False, 21)
