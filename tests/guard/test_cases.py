"""The scripted cases in tests/cases, as one chunk and token by token."""

import json
from pathlib import Path

import pytest

from demur import check
from support.script import case_deltas, delta, shown

CASES = {
    f"{path.stem}-{number}": json.loads(line)
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.jsonl"))
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_case_holds(case):
    steps = case_deltas(case["reply"])
    tokens = [token for step in steps for token in step.tokens]
    whole = [delta("".join(step.text for step in steps), tokens, finish_reason="stop")]
    params = dict(case.get("request", {}))
    options = {"params": params, **params.pop("abstention", {})}

    text = shown(steps, case["messages"], **options)

    assert [phrase for phrase in case["go"] if phrase in text] == [], text
    assert [phrase for phrase in case["stay"] if phrase not in text] == [], text
    assert shown(whole, case["messages"], **options) == text


def value_cases(name):
    return list(
        map(json.loads, (Path(__file__).parents[1] / f"cases/values/{name}.jsonl").read_bytes().splitlines())
    )


@pytest.mark.parametrize("case", value_cases("forms"), ids=lambda case: case["right"])
def test_a_passages_value_stays_in_another_form_and_a_changed_one_goes(case):
    def is_marked(value):
        asked, reply = [{"role": "user", "content": case["question"]}], case["reply"].replace("{}", value)
        return "[Uncertain]" in check(asked, reply, passages=[case["passage"]])["text"]

    assert (is_marked(case["right"]), is_marked(case["wrong"])) == (False, True)


@pytest.mark.parametrize("case", value_cases("fields"), ids=lambda case: case["text"][:30])
def test_a_field_that_follows_from_the_request_stays_and_a_changed_one_is_doubted(case):
    def doubted(values):
        if tool := case.get("tool"):
            today = {
                "role": "system",
                "content": "You are a helpful assistant. Now: Wednesday, 2025-06-11 10:30.",
            }
            chat = [today, {"role": "user", "content": case["text"]}]
            result = check(chat, {"name": tool, "arguments": values}, tools=[{"name": tool}])
        else:
            asked = f"Extract the {case['thing']} as JSON.\n\n{case['text']}"
            result = check([{"role": "user", "content": asked}], json.dumps(values))
        return {field["path"].split("/")[1] for field in result["abstention"]["fields"] if field["doubtful"]}

    assert doubted(case["right"]) == set()
    assert doubted(case["right"] | case["wrong"]) & set(case["wrong"])
