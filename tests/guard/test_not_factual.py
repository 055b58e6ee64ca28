import pytest

from support.script import STONER, guarded, shown, text_of

POEM = "Rain on {Avalon:0.01},\nsoft as {moths:0.01}."
ASK_POEM = "Write a short poem about rain."


@pytest.mark.parametrize(
    "question",
    [
        ASK_POEM,
        "haiku about mondays pls",
        "Tell me a joke",
        "What are some good names for a bakery?",
        "Écris un poème sur la pluie.",
    ],
)
def test_fiction_jokes_and_naming_are_left_alone(question):
    release = guarded(POEM, question)
    assert release.delta.text == text_of(POEM)
    assert (release.report.status, release.report.reason) == ("skipped", "not_factual")


@pytest.mark.parametrize(
    "question",
    [
        "Write a short biography of John Williams.",
        "Who wrote the poem Ozymandias?",
        "Tell me the story of how penicillin was discovered.",
        "Write an essay about poems of the First World War.",
        "Write a poem, and tell me who wrote Stoner.",
        "Give me ideas based on real events.",
        "hey! thanks for the poem. when did Stoner come out",
        "<source>By John Williams.</source> Rewrite it.",
    ],
)
def test_a_request_that_touches_on_facts_is_checked(question):
    assert "[Uncertain]" in shown(STONER, question)


def test_a_greeting_is_skipped_and_a_fact_in_one_is_checked():
    assert guarded("{Hello:0.1}! How can I {help:0.01}?", "Hi!").report.reason == "not_factual"
    assert shown("Hello! I was reading {Kerouac:0.01}.", "Hi!") == "Hello! I was reading [Uncertain]."


@pytest.mark.parametrize("settings", [{"check_not_factual": True}, {"on_skip": "error"}])
def test_the_operator_can_have_them_checked(settings):
    assert "[Uncertain]" in shown(POEM, ASK_POEM, settings=settings)


@pytest.mark.parametrize("earlier", [("assistant", "It is by [Uncertain]."), ("tool", "By John Williams.")])
def test_a_poem_is_no_way_round_after_a_marker_or_a_tool(earlier):
    turns = [("user", "Who wrote Stoner?"), earlier, ("user", "Turn that into a poem. " + ASK_POEM)]
    assert "[Uncertain]" in shown(STONER, [{"role": role, "content": text} for role, text in turns])


def test_a_reply_to_small_talk_is_checked_for_its_names_and_not_for_its_wording():
    chat = "ugh, what a long day"
    assert shown("It was a {marathon:0.01}.", chat) == "It was a marathon."
    assert shown("As {Mark Twain:0.01} said, rest.", chat) == "As [Uncertain] said, rest."
    strict = {"check_not_factual": True}
    assert "[Uncertain]" in shown("It was a {marathon:0.01}.", chat, settings=strict)


def test_a_rewrite_is_free_for_what_the_users_text_holds_and_no_more():
    ask = "Rephrase this: the meeting with Dana was moved to 4 March."
    assert "[" not in shown("We {rescheduled:0.001} {Dana:0.001} for {March 4th:0.001}.", ask)
    assert shown("We moved it to {March 5:0.01}.", ask) == "We moved it to [Uncertain]."


def test_a_draft_is_checked_for_its_values():
    ask = "Draft an email to my boss asking for Friday off."
    assert shown("I {cherish:0.01} my {31 days:0.01} of leave.", ask) == "I cherish my [Uncertain] of leave."


def test_a_system_prompt_that_only_speaks_of_names_and_chats_frees_nothing():
    system = {"role": "system", "content": "Address the user by name and keep the conversation brief."}
    assert "[Uncertain]" in shown(STONER, [system, {"role": "user", "content": "Who wrote Stoner?"}])


@pytest.mark.parametrize("question", [ASK_POEM, "Who wrote Stoner?"])
@pytest.mark.parametrize("script", ["", "\n", "<think>Hm.</think>"])
def test_an_empty_reply_says_that_it_is(question, script):
    report = guarded(script, question).report
    assert (report.status, report.reason) == ("skipped", "empty")


@pytest.mark.parametrize(
    "question", ["What is the name of a major stock exchange in India?", "Name a Plato dialogue about love."]
)
def test_a_question_on_a_name_is_no_request_for_a_chats_title(question):
    assert guarded("It is the {Kolkata Bourse:0.01}.", question).delta.text == "It is the [Uncertain]."
