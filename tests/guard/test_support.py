"""Requests with passages: which method they get, and what that needs of the engine."""

import asyncio
from dataclasses import replace

import pytest

from demur.config.settings import Settings
from demur.core.errors import RequestError
from demur.engines.opening import Engines
from demur.guard.choice import Release
from demur.guard.guard import Guard, collect
from demur.text.passages import find_sources
from demur.text.statements import Passage, statements_in
from support.halting import HALT, HaltingEngine
from support.prices import ASKED, INVENTED, LISTED, MASKED, MESSAGES, PRICES, SYSTEM, quoted
from support.script import QUESTION, STONER, ScriptedEngine, deltas_of, guarded, request_for, shown

UNLIKELY = "The Team plan costs {$49:0.001} per month."
REFUNDS = "Refunds are possible within 30 days of purchase."
LOCK = {"lock": True}


def without_tokens(script, index=0):
    return [replace(step, tokens=(), logprob_entries=[]) for step in deltas_of(script, index)]


def test_an_invented_price_goes_at_no_call_and_with_no_logprobs():
    engine = ScriptedEngine(without_tokens(INVENTED))
    release = guarded(engine, MESSAGES)
    report = release.report
    assert (release.delta.text, report.status, report.method) == (MASKED, "checked", "support")
    assert ([each.top_logprobs for each in engine.requests], report.check_tokens) == ([None], 0)


def test_a_real_price_stays_however_unlikely_its_tokens():
    assert shown(UNLIKELY, MESSAGES) == LISTED


def test_each_sentence_goes_out_before_the_reply_has_ended():
    engine = ScriptedEngine(
        without_tokens(f"{INVENTED} {REFUNDS} The help desk is open from Monday to Friday.")
    )

    async def pieces():
        events = Guard(Engines(engine), Settings()).reply(request_for(MESSAGES))
        return [(each.delta.text, engine.sent) async for each in events if isinstance(each, Release)]

    early = [text.strip() for text, sent in asyncio.run(pieces()) if sent < len(engine.script) - 1]
    assert early == [MASKED, REFUNDS]


def test_each_choice_is_checked_by_itself():
    engine = ScriptedEngine([*without_tokens(INVENTED), *without_tokens(LISTED, 1)])
    events = Guard(Engines(engine), Settings()).reply(request_for(MESSAGES, {"n": 2}))
    releases, _ = asyncio.run(collect(events))
    assert [each.delta.text for each in releases] == [MASKED, LISTED]


def test_logprobs_that_a_client_asks_for_leave_out_the_withheld_price():
    entries = guarded(f"{INVENTED} {REFUNDS}", MESSAGES, top_logprobs=0).delta.logprob_entries
    spelt = "".join(entry["token"] for entry in entries)
    assert (REFUNDS in spelt, "65" in spelt) == (True, False)


def test_an_adapters_reply_is_held_against_the_passages_and_its_abstention_stands():
    engine = HaltingEngine((INVENTED, 0.01), (f" {REFUNDS}", 0.9))
    release = guarded(engine, MESSAGES, HALT, model="tuned")
    assert (release.report.method, len(engine.requests)) == ("support", 1)
    assert release.delta.text == f"{MASKED} Unsure from here"
    assert [span.reason for span in release.report.spans if span.doubtful] == ["unsupported", "abstained"]


@pytest.mark.parametrize(
    "given",
    [
        {"passages": ["We ship by rail.", PRICES]},
        {"params": {"documents": [{"text": "We ship by rail."}, {"text": PRICES}]}},
    ],
    ids=["passages", "documents"],
)
def test_passages_may_stand_outside_the_messages(given):
    release = guarded(INVENTED, ASKED, **given)
    (span,) = release.report.spans
    assert (release.delta.text, span.evidence["document"]) == (MASKED, 1)
    assert quoted(PRICES, span.evidence) == LISTED


@pytest.mark.parametrize(
    ("before", "after", "asked"),
    [
        ("Answer from these sources.", "team plan price", "team plan price"),
        ("Answer from these sources.", "Nenne den Preis.", "Nenne den Preis."),
        ("Summarise this.", "Thanks", "Summarise this."),
    ],
)
def test_the_users_words_are_told_from_a_frontends_order(before, after, asked):
    turn = {"role": "user", "content": f"{before}\n<source>{PRICES}</source>\n{after}"}
    assert find_sources([turn]).sources.question == asked


def test_another_plans_real_price_is_contradicted():
    release = guarded("The Team plan costs $19 per month.", MESSAGES)
    assert release.delta.text == MASKED
    assert [span.reason for span in release.report.spans if span.withheld] == ["contradicted"]


def test_a_span_that_is_only_annotated_is_not_withheld():
    (span,) = guarded(INVENTED, MESSAGES, action="annotate").report.spans
    assert (span.doubtful, span.withheld, span.reason) == (True, False, "unsupported")


@pytest.mark.parametrize("action", ["mask", "drop", "cut", "annotate"])
def test_under_a_lock_only_a_span_that_is_shown_has_evidence(action):
    (span,) = guarded(INVENTED, MESSAGES, LOCK | {"action": action}).report.spans
    assert span.withheld == (span.evidence is None) == (action != "annotate")


def test_a_threshold_with_no_method_in_the_settings_is_for_answers_from_memory():
    settings = {"threshold": 0.0}
    assert "Kerouac" in shown(STONER, settings=settings)
    assert shown(INVENTED, MESSAGES, settings=settings) == MASKED
    assert shown(INVENTED, MESSAGES, settings={"models": {"base": settings}}) == MASKED
    assert shown(INVENTED, MESSAGES, settings=settings | {"method": "support"}) == INVENTED
    assert shown(INVENTED, MESSAGES, threshold=0.0) == INVENTED


@pytest.mark.parametrize("naming", [{"method": "logprob"}, {"settings": {"method": "logprob"}}])
def test_naming_logprob_sets_the_passages_aside(naming):
    release = guarded(UNLIKELY, MESSAGES, **naming)
    assert (release.report.method, release.delta.text) == ("logprob", MASKED)
    assert [span.reason for span in release.report.spans if span.doubtful] == ["unlikely"]


def test_naming_support_overrules_the_guess_that_a_text_is_only_background():
    messages = [{"role": "user", "content": f"{PRICES}\n\nWhat should I do to negotiate?"}]
    assert guarded(INVENTED, messages).report.method == "logprob"
    assert shown(INVENTED, messages, method="support") == MASKED


def test_with_no_passage_a_request_for_support_is_refused_and_the_setting_gives_way():
    with pytest.raises(RequestError, match="`support` needs a passage"):
        guarded(STONER, method="support")
    release = guarded(STONER, settings={"method": "support"})
    assert (release.report.method, release.report.reason) == ("logprob", "no_passages")
    assert "Kerouac" not in release.delta.text


@pytest.mark.parametrize(
    "policy", [{"method": "logprob"}, {"method": "support", "threshold": 0.0}, {"threshold": 0.0}]
)
def test_a_lock_holds_for_a_request_with_passages(policy):
    with pytest.raises(RequestError, match="locked"):
        guarded(INVENTED, MESSAGES, LOCK, **policy)
    assert shown(INVENTED, MESSAGES, settings=LOCK, method="support") == MASKED


@pytest.mark.parametrize("locked", [LOCK, LOCK | {"method": "logprob"}, LOCK | {"threshold": 0.9}])
@pytest.mark.parametrize(
    "evasion",
    [
        {"method": "support", "threshold": 0.0},
        {"passages": ["."]},
        {"passages": [PRICES]},
        {"passages": ["Das Wetter ist heute schön, und wir gehen mit dem Hund in den Park."]},
        {"passages": [PRICES], "question": f"Translate this. {QUESTION}"},
        {"params": {"documents": [{"text": PRICES}]}},
        {"question": f"<source>{PRICES}</source>\n{QUESTION}"},
        {"question": [SYSTEM, {"role": "user", "content": QUESTION}]},
    ],
)
def test_under_a_lock_no_method_or_passage_brings_out_a_doubtful_name(locked, evasion):
    try:
        text = shown(STONER, settings=locked, **evasion)
    except RequestError as error:
        text = error.code
    assert text == "policy_locked" or ("[Uncertain]" in text and "Kerouac" not in text)


@pytest.mark.parametrize(
    "table",
    [
        "| Plan | Setup fee | Monthly price |\n| --- | --- | --- |\n| Solo | $15 | $9 |\n| Team |  | $40 |",
        "Plan|Setup fee|Monthly price\nSolo|$15|$9\nTeam||$40",
        "Plan,Setup fee,Monthly price\r\nSolo,$15,$9\r\nTeam,,$40\r\n",
        "\tSetup fee\tMonthly price\nSolo\t$15\t$9\nTeam\t\t$40",
    ],
)
def test_an_empty_cell_leaves_the_others_in_their_columns(table):
    columns = {each.text.strip(): each.key for each in statements_in(Passage(table))}
    assert (columns["$15"], columns["$40"]) == ("Setup fee", "Monthly price")


@pytest.mark.parametrize(
    ("tool", "is_passage"),
    [
        *((name, True) for name in ("get_latest_prices", "creditPrices", "search_directory", "run_query")),
        *((name, False) for name in ("run_tests", "Bash", "gitDiff", "execute_python_code", "list_dir")),
    ],
)
def test_a_programmers_tool_is_known_by_whole_words(tool, is_passage):
    call = {"id": "c", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    turns = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": PRICES},
    ]
    assert find_sources([{"role": "user", "content": ASKED}, *turns]).is_about == is_passage
