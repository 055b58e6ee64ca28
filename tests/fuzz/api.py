"""schemathesis on the three dialects and /v1/check, with an OpenAPI document made from their request models.

PYTHONPATH=tests python -m fuzz.api [SECONDS]
"""

import logging
import sys
import tempfile
import time
from collections import Counter
from itertools import count

import schemathesis
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from pydantic.json_schema import models_json_schema

from demur.config.settings import Settings
from demur.gateway.dialects.chat import ChatRequest
from demur.gateway.dialects.completions import CompletionsRequest
from demur.gateway.dialects.responses.request import ResponsesRequest
from fuzz.engine import stand_in
from support.script import MODEL, QUESTION
from support.servers import gateway, running

TURN = {"role": "user", "content": QUESTION}
DIALECTS = {
    "/chat/completions": (ChatRequest, {"messages": [TURN]}),
    "/completions": (CompletionsRequest, {"prompt": QUESTION}),
    "/responses": (ResponsesRequest, {"input": [TURN]}),
    "/check": (ChatRequest, {"messages": [TURN], "reply": "It is by Jack Kerouac."}),
}
UNREAD = """stop tools tool_choice structured_outputs chat_template_kwargs logit_bias seed top_p user
    safety_identifier max_tokens max_completion_tokens continue_final_message include_reasoning bad_words
    reasoning_effort min_tokens response_format messages prompt n""".split()
INNER = "type text content role function arguments name json regex tool_calls image_url".split()
ODD = st.recursive(
    st.sampled_from([None, True, False, 0, -1, 10**400, 1e308, "", "false", "text", "\0", "[Uncertain]"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(INNER), inner, max_size=3),
    max_leaves=6,
)
ODD_TURN = st.fixed_dictionaries(
    {"role": st.sampled_from(["assistant", "tool", "system"])},
    optional={
        "content": st.just("By [Uncertain].") | st.lists(st.fixed_dictionaries({"type": ODD, "text": ODD})),
        "tool_calls": ODD,
    },
)
METHODS = st.sampled_from(["logprob", "taa", "p_true", "consistency", "grounding", "support"])


def document():
    shapes = [(shape, "validation") for shape, _ in DIALECTS.values()]
    references, found = models_json_schema(shapes, ref_template="#/components/schemas/{model}")

    def operation(shape):
        content = {"application/json": {"schema": references[shape, "validation"]}}
        return {"requestBody": {"required": True, "content": content}, "responses": {}}

    return {
        "openapi": "3.1.0",
        "info": {"title": "Demur", "version": "0"},
        "paths": {path: {"post": operation(shape)} for path, (shape, _) in DIALECTS.items()},
        "components": {"schemas": found["$defs"]},
    }


@st.composite
def cases(draw, schema):
    """Half are a sound request with a few fields changed, since most others go no further than a 400."""
    path = draw(st.sampled_from(list(DIALECTS)))
    mode = draw(st.sampled_from(list(schemathesis.GenerationMode)))
    case = draw(schema[path]["POST"].as_strategy(generation_mode=mode))
    if isinstance(case.body, dict) and draw(st.booleans()):
        drawn = {name: value for name, value in case.body.items() if draw(st.integers(0, 3)) == 1}
        sound = {"model": MODEL, "abstention": {"method": draw(METHODS), "passages": ["It is long."]}}
        sound |= DIALECTS[path][1] | {"stream": draw(st.booleans())}
        if "messages" in sound:
            sound["messages"] = draw(st.permutations([TURN, *draw(st.lists(ODD_TURN, max_size=2))]))
        case.body = drawn | sound | draw(st.dictionaries(st.sampled_from(UNREAD), ODD, max_size=2))
    return case


class Unforeseen(logging.Handler):
    """A failure after the reply, in a shadow check or the record, shows only in the log."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.seen = []

    def emit(self, record):
        self.seen.append(self.format(record))


def main(seconds):
    schema, statuses, errors = schemathesis.openapi.from_dict(document()), Counter(), Unforeseen()
    logging.getLogger("demur").addHandler(errors)
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # the stand-in writes on after a cut
    with (
        tempfile.TemporaryDirectory() as folder,
        running(stand_in()) as engine,
        gateway(Settings(upstream=f"{engine}/v1", fallback_model="tuned")) as plain,
        gateway(Settings(upstream=f"{engine}/v1", audit=f"{folder}/a")) as audited,
        gateway(Settings(upstream=f"{engine}/v1", audit=f"{folder}/b", shadow=True)) as shadowed,
    ):

        @settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
        @given(cases(schema))
        def send(case):
            for client in (plain, audited, shadowed):
                response = case.call(base_url=str(client.base_url), timeout=10)
                statuses[response.status_code] += 1
                assert response.status_code < 500, response.text
                assert "internal_error" not in response.text
                if "Kerouac" in response.text:
                    is_reported = (
                        '"skipped"' in response.text
                        or '"annotate"' in response.text
                        or '"flag"' in response.text
                    )
                    assert is_reported or case.body["abstention"]["threshold"] < 0.5

        deadline = time.monotonic() + seconds
        for number in count():
            seed(number)(send)()
            if time.monotonic() > deadline:
                break
    print(f"{statuses.total()} requests, by status: {dict(statuses)}")
    sys.exit("\n".join(set(errors.seen)) or None)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 60)
