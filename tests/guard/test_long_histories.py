import pytest

from demur.core.errors import ContextLengthError
from demur.core.messages import text_length, text_of
from demur.signals import support as support_signal
from demur.signals.checker import MAX_QUOTED
from demur.text.index import StatementIndex
from support.script import QUESTION, ScriptedEngine, deltas_of, guarded, yes_with

REPLY = "It is by {Jack Kerouac:0.05}. It came out in 1965. It is set in Missouri."
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 100_000}}
SOURCE = {"type": "text", "text": "<source>Stoner is a novel.</source> What is on its cover?"}


def agents_history(with_images):
    """About 100,000 tokens."""
    turns = [{"role": "system", "content": "Use the tools. " * 500}, {"role": "user", "content": QUESTION}]
    for number in range(50):
        found = " ".join(f"Shelf {shelf} of room {number} holds atlases." for shelf in range(240))
        parts = [{"type": "text", "text": f"{found} End of result {number}."}, *[IMAGE] * with_images]
        call = {"id": str(number), "function": {"name": "look", "arguments": "{}"}}
        turns += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": parts}]
    assert text_length(turns) > 400_000
    return turns


async def doubting(generation):
    if generation.pattern:
        return "Confidence: 1%\n" * generation.pattern.count("Confidence") or "Uncertainty: 90%"
    return yes_with(0.1)


@pytest.mark.parametrize(
    ("method", "with_images", "calls"),
    [("taa", True, 4), ("p_true", True, 3), ("consistency", True, 0)],
)
def test_no_check_reads_an_agents_whole_history(method, with_images, calls):
    engine = ScriptedEngine(REPLY, doubting)
    release = guarded(engine, agents_history(with_images), method=method)
    checks = [str(check.messages) for check in engine.requests[1:]]
    assert (release.report.status, "Kerouac" in release.delta.text, len(checks)) == ("checked", False, calls)
    assert release.report.reason == (None if calls else "budget_spent")
    assert all(len(check) < MAX_QUOTED + 3000 and "base64" not in check for check in checks)


@pytest.mark.parametrize("context", [100_000, 2000])
def test_a_check_keeps_the_question_and_the_latest_result(context):
    async def rate(generation):
        if text_length(generation.messages) > context:
            raise ContextLengthError("too long")
        return yes_with(0.9)

    engine = ScriptedEngine(REPLY, rate)
    guarded(engine, agents_history(with_images=True), method="p_true")
    prompts = [text_of(check.messages[0]) for check in engine.requests[-3:]]
    assert all(QUESTION in prompt and "End of result 49." in prompt for prompt in prompts)
    assert max(map(len, prompts)) <= context  # only the first fragment had to find that out


def test_the_passages_are_read_once_for_all_choices(monkeypatch):
    read = []
    monkeypatch.setattr(
        support_signal, "StatementIndex", lambda given: read.append(given) or StatementIndex(given)
    )
    engine = ScriptedEngine([*deltas_of(REPLY), *deltas_of(REPLY, index=1)], doubting)
    guarded(engine, passages=["It is long."], params={"n": 2})
    assert (len(read), len(engine.requests)) == (1, 1)


def test_other_samples_see_the_tools_and_call_none():
    async def rate(_):
        return REPLY

    engine, tools = ScriptedEngine(REPLY, rate), [{"function": {"name": "look"}}]
    guarded(engine, method="consistency", params={"tools": tools})
    assert engine.requests[1].params.items() >= {"tools": tools, "tool_choice": "none"}.items()


@pytest.mark.parametrize(
    ("turns", "passages"),
    [
        ([{"role": "user", "content": [IMAGE]}], None),
        ([{"role": "user", "content": [SOURCE, IMAGE]}], None),
        ([{"role": "user", "content": [IMAGE]}], ["Stoner is a novel."]),
        (agents_history(with_images=True), None),
    ],
)
def test_grounding_marks_no_claim_because_its_evidence_is_an_image(turns, passages):
    release = guarded(ScriptedEngine(REPLY, doubting), turns, method="grounding", passages=passages)
    assert release.delta.text == "It is by [Uncertain]. It came out in 1965. It is set in Missouri."
    assert (release.report.status, release.report.method) == ("checked", "logprob")


def test_the_report_says_that_an_image_kept_grounding_out():
    release = guarded(REPLY, [{"role": "user", "content": [SOURCE, IMAGE]}], method="grounding")
    assert release.report.reason == "has_media"


def test_no_marker_is_left_in_a_history_too_long_to_read_by_the_sentence():
    exchange = [{"role": "assistant", "content": f"{'It is long. ' * 2000}\nIt is by [Uncertain]."}]
    exchange.append({"role": "user", "content": QUESTION})
    engine = ScriptedEngine()
    guarded(engine, exchange * 6)
    replies = {text_of(turn) for turn in engine.requests[0].messages[::2]}
    assert replies == {("It is long. " * 2000).strip()}
