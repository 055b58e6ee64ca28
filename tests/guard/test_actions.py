import pytest

from support.script import STONER, ScriptedEngine, guarded, shown, text_of

BAD = "It is by {Kerouac:0.01}."
OPEN = "Tell me about it."


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (BAD, "Unsure from here"),
        (f"It is from 1965. {BAD} It is long.", "It is from 1965. Unsure from here"),
        (f"1. It is old.\n2. {BAD}\n3. It is long.", "1. It is old.\n2. Unsure from here"),
        ("```py\nx = 1\ny = {frob:0.001}(x)\n```\nDone.", "```py\nx = 1\n```\nUnsure from here"),
        ("- Run:\n  ```\n  {frob:0.001}\n  ```", "- Run:\n  ```\n  ```\nUnsure from here"),
        ("| a |\n|---|\n| 1 |\n| {2:0.01} |\n", "| a |\n|---|\n| 1 |\n\nUnsure from here"),
    ],
)
def test_cut_ends_the_reply_at_the_first_doubt(script, expected):
    release = guarded(script, OPEN, action="cut")
    assert (release.delta.text, release.delta.finish_reason) == (expected, "stop")
    assert [release.delta.text[span.start : span.end] for span in release.report.spans] == [
        "Unsure from here"
    ]


def test_cut_stops_the_engine():
    engine = ScriptedEngine(BAD + " It is long." * 100)
    guarded(engine, action="cut")
    assert engine.sent < 15


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (BAD, "Unsure from here"),
        (f"It is from 1965. {BAD} It is long.", "It is from 1965. It is long."),
        (f"It is from 1965. {BAD}", "It is from 1965."),
        (f"{BAD}\n\nIt is from 1965.", "It is from 1965."),
        (f"It is old.\n\n{BAD}\n\nIt is long.", "It is old.\n\nIt is long."),
        (f"- It is old.\n- {BAD}\n- It is long.", "- It is old.\n- It is long."),
        (f"- {BAD} It is old.\n- It is long. {BAD}\n- It sold.", "- It is old.\n- It is long.\n- It sold."),
        (f"- {BAD}\n    - It is old.\n- It is long.", "- It is long."),
        (f"Here you are:\n\n- {BAD}\n", "Here you are:\n\nUnsure from here"),
        (f"{BAD} Kerouac was tall. It is from 1965.", "It is from 1965."),
        ("| a |\n|---|\n| {2:0.01} |\n| 1 |\n", "| a |\n|---|\n| 1 |\n"),
        ("| a | {1999:0.01} |\n|---|---|\n| 1 | 2 |", "| a | [Uncertain] |\n|---|---|\n| 1 | 2 |"),
        ("```\n{frob:0.001}\n```", "```\nfrob\n```"),
    ],
)
def test_drop_leaves_doubtful_fragments_out(script, expected):
    assert shown(script, OPEN, action="drop") == expected


def test_drop_reports_where_a_fragment_was():
    (span,) = guarded(f"It is old. {BAD} It is long.", OPEN, action="drop").report.spans
    assert (span.start, span.end, span.doubtful) == (10, 10, True)


def test_annotate_changes_nothing_and_lists_every_span():
    release = guarded("By {Jack Kerouac:0.05} in 1957. Kerouac, yes.", action="annotate")
    assert release.delta.text == "By Jack Kerouac in 1957. Kerouac, yes."
    spans = [(release.delta.text[span.start : span.end], span.doubtful) for span in release.report.spans]
    assert spans == [("Jack Kerouac", True), ("1957", False), ("Kerouac", True)]


def test_off_asks_for_no_logprobs_and_does_not_claim_a_check():
    engine = ScriptedEngine()
    release = guarded(engine, action="off")
    assert release.delta.text == text_of(STONER)
    assert (release.report.status, release.report.reason, release.report.confidence) == (
        "skipped",
        "off",
        None,
    )
    assert engine.requests[0].top_logprobs is None
