"""A stand-in for vLLM that answers any request, checks included. `user` can name a fault.

PYTHONPATH=tests python -m fuzz.engine PORT
"""

import re
import sys
from collections import deque

import uvicorn
from fastapi.responses import JSONResponse

from support.script import STONER, yes_with
from support.servers import HANG, FakeVllm, chunk, ending, event, text_chunks

_BEGUN = text_chunks(STONER)[:-1]  # with the name, and without the full stop that would have it checked
_AS_JSON = '{"author": "Jack {Kerouac:0.001}"}'
FAULTS = {
    "refuses": JSONResponse({"error": {"message": "Busy."}}, 503),
    "hangs": [*_BEGUN, HANG],
    "fails": [*_BEGUN, event({"error": {"message": "Failed after Jack Kerouac."}})],
    "breaks off": [*_BEGUN, 'data: {"choices": [{"del'],
    "omits logprobs": [chunk({"content": "It is by Jack Kerouac."}), *ending()],
}


def answer(body):
    """Every method doubts the name in the reply."""
    if fault := FAULTS.get(str(body.get("user"))):
        return fault
    if body["model"] == "tuned":  # a fallback that fails
        return FAULTS["fails"]
    if body.get("top_logprobs") == 20 and body.get("max_tokens") == 1 and "Say Yes or No" in str(body):
        return [chunk({"content": "Yes"}, yes_with(0.01)[0].tokens), *ending()]
    pattern = str(body.get("structured_outputs"))
    if "Confidence: " in pattern or "Uncertainty: " in pattern:
        stated = "Confidence: 1%\n" * len(re.findall("Confidence: ", pattern)) or "Uncertainty: 90%"
        return [chunk({"content": stated}), *ending()]
    script = "It is by Ann Tyler." if body.get("seed") == 104_729 else STONER  # the samples of `consistency`
    script = _AS_JSON if body.get("response_format") == {"type": "json_object"} else script
    choices = range(body.get("n") or 1)
    steps = [step for index in choices for step in text_chunks(script, index)]
    return [*steps, *(chunk({}, finish_reason="stop", index=index) for index in choices[1:]), *ending()]


def stand_in():
    vllm = FakeVllm()
    vllm.reply, vllm.requests = answer, deque(maxlen=0)
    return vllm.app


if __name__ == "__main__":
    uvicorn.run(stand_in(), port=int(sys.argv[1]), log_level="critical")
