"""Serving a HALT adapter: its own abstentions, and the dial in both directions."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.config.settings import Settings
from demur.core.errors import CheckError, RequestError
from demur.engines.opening import Engines
from demur.guard.guard import Guard, collect
from demur.text.abstention import ABSTENTION, likeliest_way_on, probability_of
from demur.text.tokens import Token
from support.halting import (
    ADD_ON,
    HALT,
    HaltingEngine,
    abstention_in,
    halting_tokens,
    plain,
    prefill_in,
    token,
)
from support.script import MODEL, ScriptedEngine, case_deltas, delta, guarded, request_for

ANSWER = "The novel was written by John Williams."
STEPS = ("Ann has 12 apples.", " She eats 3 of them.", " That leaves 9 apples.")


def halted(engine, settings=HALT, **request):
    return guarded(engine, settings=settings, model="tuned", **request)


def sources(release):
    return [(release.delta.text[s.start : s.end], s.source) for s in release.report.spans if s.doubtful]


@pytest.mark.parametrize("method", ["unsure", "logprob"])
@pytest.mark.parametrize("action", ["mask", "cut", "drop", "annotate"])
def test_the_models_own_abstention_is_reported_as_such_and_never_masked(method, action):
    release = halted(HaltingEngine((STEPS[0], 0), (STEPS[1], 0.9)), method=method, action=action)
    assert release.delta.text == f"{STEPS[0]} {ABSTENTION}"
    assert sources(release) == [(ABSTENTION, "model")]
    assert (release.report.status, release.report.confidence) == ("checked", pytest.approx(0.1, abs=1e-3))


def test_the_phrase_means_nothing_from_a_model_that_is_not_declared():
    release = halted(HaltingEngine((ANSWER, 0.9)), settings={})
    assert (release.report.method, sources(release)) == ("logprob", [])
    with pytest.raises(RequestError, match="not declared"):
        halted(HaltingEngine((ANSWER, 0.9)), settings={}, method="unsure")


def test_unsure_is_an_adapters_default_and_cuts_unless_an_action_is_chosen():
    def policy(settings=HALT, **request):
        report = halted(HaltingEngine((ANSWER, 0)), settings, **request).report
        return report.method, report.action, report.threshold

    assert policy() == ("unsure", "cut", 0.5)
    assert policy({"halt": {"tuned": {"threshold": 0.3}}}) == ("unsure", "cut", 0.3)
    assert policy(method="logprob") == ("logprob", "mask", 0.25)
    assert policy(HALT | {"action": "drop"}, method="unsure") == ("unsure", "drop", 0.5)


def test_a_setting_of_unsure_leaves_the_base_model_its_own_method():
    report = guarded(ANSWER, settings=HALT | {"method": "unsure", "threshold": 0.9}, model=MODEL).report
    assert (report.method, report.threshold) == ("logprob", 0.25)


def test_under_the_threshold_the_gateway_abstains_for_the_model():
    release = halted(HaltingEngine((STEPS[0], 0.01), (STEPS[1], 0.4), (STEPS[2], 0)), threshold=0.8)
    assert (release.delta.text, sources(release)) == (f"{STEPS[0]} {ABSTENTION}", [(ABSTENTION, "gateway")])


def test_over_the_threshold_the_reply_goes_on_from_that_fragment_and_may_stop_again():
    engine = HaltingEngine((STEPS[0], 0), (STEPS[1], 0.6), (STEPS[2], 0.95))
    release = halted(engine, threshold=0.2, params={"max_tokens": 40}, top_logprobs=0)
    assert release.delta.text == f"{STEPS[0]}{STEPS[1]} {ABSTENTION}"
    assert sources(release) == [(ABSTENTION, "model")]
    assert "".join(entry["token"] for entry in release.delta.logprob_entries) == STEPS[0] + STEPS[1]
    _, resumed = engine.requests
    assert resumed.messages[-1] == {"role": "assistant", "content": f"{STEPS[0]} She"}
    assert resumed.params == {
        "max_tokens": 34,
        "continue_final_message": True,
        "add_generation_prompt": False,
    }
    assert release.report.check_tokens == 5


@given(st.lists(st.sampled_from([0, 0.2, 0.45, 0.6, 0.8, 0.97]), min_size=3, max_size=3), st.data())
def test_a_reply_ends_at_the_first_fragment_under_the_threshold_however_the_stream_is_cut(doubts, data):
    threshold = data.draw(st.sampled_from([0, 0.1, 0.3, 0.5, 0.7, 0.9]))
    steps = list(zip(STEPS, doubts, strict=True))
    engine = HaltingEngine(*steps, tokens_at_once=data.draw(st.integers(1, 9)))
    stop = next((at for at, doubt in enumerate(doubts) if 1 - doubt < threshold), None)
    expected = plain(steps) if stop is None else f"{plain(steps[:stop])} {ABSTENTION}".lstrip()
    assert halted(engine, threshold=threshold, adaptive=False).delta.text == expected


def test_an_abstention_stands_if_the_threshold_has_risen_past_it_and_what_was_resumed_does_not_leak():
    engine = HaltingEngine((STEPS[0], 0.45), (STEPS[1], 0.52))
    release = halted(engine, threshold=0.5, action="mask", top_logprobs=5)
    assert len(engine.requests) == 2
    assert (release.delta.text, sources(release)) == (f"{STEPS[0]} {ABSTENTION}", [(ABSTENTION, "model")])
    assert "She" not in repr(release)


@pytest.mark.parametrize("policy", [{"action": "annotate"}, {"action": "off"}, {"method": "logprob"}])
def test_the_dial_stays_put_where_the_text_is_unchanged_or_another_method_decides(policy):
    engine = HaltingEngine((ANSWER, 0.6))
    assert (halted(engine, threshold=0, **policy).delta.text, len(engine.requests)) == (ABSTENTION, 1)


def test_each_choice_is_resumed_by_itself():
    engine = HaltingEngine((ANSWER, 0.6))
    guard = Guard(Engines(engine), Settings(**HALT))
    releases, _ = asyncio.run(
        collect(guard.reply(request_for(params={"n": 3}, model="tuned", threshold=0.1)))
    )
    assert [release.delta.text for release in releases] == [ANSWER] * 3
    assert [generation.choices for generation in engine.requests] == [3, 1, 1, 1]


def test_a_reply_that_the_client_started_is_continued_whole():
    engine = HaltingEngine((STEPS[0], 0), (STEPS[1], 0.6))
    chat = [{"role": "user", "content": "How many?"}, {"role": "assistant", "content": STEPS[0]}]
    release = halted(engine, question=chat, params={"continue_final_message": True}, threshold=0.1)
    assert (release.delta.text, len(engine.requests[1].messages)) == (STEPS[1], 2)


def test_an_engine_that_continues_no_reply_leaves_the_abstention_standing():
    class Refusing(HaltingEngine):
        async def generate(self, generation):
            if generation.params.get("continue_final_message"):
                raise RequestError("no")
            async for event in super().generate(generation):
                yield event

    assert sources(halted(Refusing((ANSWER, 0.6)), threshold=0)) == [(ABSTENTION, "model")]


def test_resuming_has_the_budget_of_a_check():
    engine = HaltingEngine(*((step, 0.6) for step in STEPS))
    release = halted(engine, HALT | {"max_check_calls": 2}, threshold=0)
    assert release.delta.text == f"{STEPS[0]}{STEPS[1]} {ABSTENTION}"


def test_what_follows_the_phrase_is_not_shown_and_in_code_the_fence_is_closed():
    release = halted(f"```python\ndef area(r):\n    {ABSTENTION}\n    return 3 * r\n```", threshold=0.9)
    assert release.delta.text == f"```python\ndef area(r):\n```\n{ABSTENTION}"
    assert sources(release) == [(ABSTENTION, "model")]


def test_the_phrase_in_quotation_marks_is_no_abstention():
    text = f'It replies "{ABSTENTION}" when it stops.'
    release = halted(text, question="How does it say that it is unsure?", threshold=0.1)
    assert (release.delta.text, release.report.spans) == (text, [])


def test_doubt_at_an_announcement_falls_on_the_claim_after_it():
    engine = HaltingEngine(("Here is the answer:\n", 0.4), (ANSWER, 0))
    assert halted(engine, threshold=0.8).delta.text == f"Here is the answer:\n{ABSTENTION}"
    assert halted(HaltingEngine(("Hello!", 0.4)), question="hi", threshold=0.8).delta.text == "Hello!"


def test_in_a_reply_that_is_skipped_only_the_model_abstains():
    def poem(doubt, threshold):
        engine = HaltingEngine(("Soft rain on Paris.", doubt))
        return halted(engine, question="Write a poem about rain.", threshold=threshold)

    assert [poem(0.4, 0.9).delta.text, poem(0.6, 0.3).delta.text] == ["Soft rain on Paris."] * 2
    stopped = poem(0.9, 0.3)
    assert (stopped.report.status, sources(stopped)) == ("skipped", [(ABSTENTION, "model")])
    assert (stopped.report.spans[0].start, stopped.report.spans[0].end) == abstention_in(stopped.delta.text)


@pytest.mark.parametrize("action", ["mask", "drop"])
def test_a_lead_in_does_not_use_up_the_doubt(action):
    engine = HaltingEngine(("The author of Stoner is:\n", 0.45), ("Jack Kerouac.", 0))
    assert "Kerouac" not in halted(engine, threshold=0.9, action=action).delta.text


def test_the_phrase_after_an_abbreviation_takes_no_right_sentence_with_it():
    engine = HaltingEngine(("Take vitamin D.", 0), (" The dose is 900 mg.", 0.9))
    assert halted(engine).delta.text == f"Take vitamin D. {ABSTENTION}"


def test_an_abstention_that_the_limit_cut_short_is_one_all_the_same():
    tokens = halting_tokens([(ANSWER, 0.9)])[:3]
    release = halted(ScriptedEngine([delta("Unsure", tokens, finish_reason="length")]))
    assert (sources(release), round(release.report.confidence, 2)) == ([(ABSTENTION, "model")], 0.1)


def test_a_reply_does_not_go_on_with_a_stop_string():
    engine = HaltingEngine(("Answer: Paris.", 0.6))
    assert halted(engine, threshold=0, params={"stop": ["Answer:"]}).delta.text == ABSTENTION


@pytest.mark.parametrize("start", ["Take vitamin D. ", "Step 2: ", "It is.", "| "])
def test_a_tag_counts_wherever_it_stands(start):
    release = halted(f"{start}[Unsure] The dose is 900 mg.", ADD_ON, action="mask")
    assert ("900" in release.delta.text, "[Unsure]" in release.delta.text) == (False, True)


@pytest.mark.parametrize(
    ("first", "second", "is_kept"),
    [
        ("Who wrote Stoner?", "What is the capital of France?", False),
        ("Who wrote Stoner?", "When did it come out?", True),
        ("The lease runs for a year.\nWho signed?", "For how long is the lease?", True),
    ],
)
def test_an_unanswered_question_is_kept_from_the_adapter_unless_the_chat_needs_it(first, second, is_kept):
    engine = HaltingEngine((ANSWER, 0))
    turns = (("user", first), ("assistant", ABSTENTION), ("user", second))
    halted(engine, question=[{"role": role, "content": text} for role, text in turns])
    assert engine.requests[0].messages == [{"role": "user", "content": f"{first}\n\n" * is_kept + second}]


def test_a_word_that_shares_the_first_token_is_no_abstention():
    uncle = [token("Un", 0.8, {"The": 0.1}), token("cle", 0.9, {"s": 0.1})]
    assert probability_of(ABSTENTION, uncle) == pytest.approx(0.08)
    assert probability_of(
        ABSTENTION, [token("The", 0.3, {"United": 0.3, "U": 0.2, "Un": 0.1})]
    ) == pytest.approx(0.1)
    abstains = halting_tokens([(ANSWER, 0.9)])
    abstains[1] = token("s", 0.6, {"cle": 0.4})
    way_on = likeliest_way_on(abstains)
    assert (way_on.after, way_on.rival.text) == (1, "cle")


def test_the_end_of_the_reply_or_a_blank_is_no_way_on():
    first = token("Un", 0.6, {"<|im_end|>": 0.2, "\n": 0.1, "Paris": 0.05})
    assert likeliest_way_on([first, *halting_tokens([(ANSWER, 0.9)])[1:]]).rival.text == "Paris"


def test_without_rivals_unsure_fails_and_does_not_pass_as_certain():
    events = [delta("Paris", [Token("Paris", -0.5)]), delta(finish_reason="stop")]
    with pytest.raises(CheckError, match="no rivals"):
        halted(ScriptedEngine(events))


def test_masking_works_on_top_of_an_adapter():
    release = halted(HaltingEngine(("It was {Jack Kerouac:0.05}.", 0), (" In 1965.", 0.9)), method="logprob")
    assert sources(release) == [("[Uncertain]", "gateway"), (ABSTENTION, "model")]


@pytest.mark.parametrize("method", ["unsure", "logprob"])
@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("mask", "Ann has 12 apples. [Unsure] That leaves [Uncertain]."),
        ("cut", f"Ann has 12 apples. {ABSTENTION}"),
        ("drop", "Ann has 12 apples."),
        ("annotate", "Ann has 12 apples. [Unsure] That leaves 7."),
    ],
)
def test_a_fragment_that_an_add_on_adapter_tags_is_doubtful_under_the_requests_action(
    method, action, expected
):
    release = halted("Ann has 12 apples. {[:0.3}Unsure] That leaves 7.", ADD_ON, method=method, action=action)
    assert release.delta.text == expected
    assert [source for _, source in sources(release)] == ["model"]


def test_a_threshold_of_zero_withholds_no_tagged_fragment():
    assert halted("[Unsure] That leaves 7.", ADD_ON, threshold=0).delta.text == "[Unsure] That leaves 7."


@pytest.mark.parametrize(
    ("doubt", "author", "shown"),
    [(0.6, "John Williams", ANSWER), (0.6, "Ann Tyler", ABSTENTION), (0.9, "John Williams", ABSTENTION)],
)
def test_with_passages_an_abstention_gives_way_to_a_supported_answer_at_the_dial(doubt, author, shown):
    settings, passages = {"halt": {"tuned": {"threshold": 0.3}}}, [f"The novel Stoner is by {author}."]
    release = halted(HaltingEngine((ANSWER, doubt)), settings, passages=passages)
    assert (release.delta.text, release.report.method) == (shown, "support")


def test_the_phrase_behind_an_opening_quotation_mark_is_a_slip_and_is_overridden():
    engine = HaltingEngine(('"', 0), ("Brie happy", 0.95))
    assert halted(engine, question="Write a pun on cheese.").delta.text == '"Brie happy'


@pytest.mark.parametrize("at_once", [1, 3])
def test_unsure_in_a_list_of_ideas_gives_way_to_the_next_likeliest_word(at_once):
    class Slipping(HaltingEngine):
        async def generate(self, generation):
            prefill = prefill_in(generation.messages)
            slip = [
                token(" Un", 0.06, {" Loud": 0.04}),
                *(token(each, 0.99) for each in ("s", "ure", " of", " it")),
            ]
            tokens = (
                [token(" Rain", 0.5)] if prefill == "1. Loud" else [token("1", 0.9), token(".", 0.9), *slip]
            )
            groups = [tokens[at : at + at_once] for at in range(0, len(tokens), at_once)]
            steps = [delta("".join(each.text for each in group), group) for group in groups]
            self.script = [*steps, delta(finish_reason="stop")]
            async for event in ScriptedEngine.generate(self, generation):
                yield event

    assert halted(Slipping(), question="Suggest some band names.").delta.text == "1. Loud Rain"
    assert (
        halted(Slipping(), question="Suggest band names with the word unsure.").delta.text
        == "1. Unsure of it"
    )


def test_an_adapters_own_threshold_does_not_move_the_bar_for_fields():
    reply, request = '{"plan": "Team", "code": "ZX9911"}', "Extract as JSON: the Team plan costs $40."
    for threshold in (0.05, 0.5, 0.95):
        settings = {"halt": {"tuned": {"threshold": threshold}}}
        text = guarded(case_deltas(reply), request, settings, model="tuned").delta.text
        assert text == reply.replace("ZX9911", "[Uncertain]")
