"""atheris on what an engine sends: its stream, a reply's Markdown, values and JSON, and stated ratings.

PYTHONPATH=tests python -m fuzz.replies stream|markdown|values|json|ratings -max_total_time=60
"""

import asyncio
import json
import re
import sys
from contextlib import suppress

import atheris
import httpx2
from fastapi import Response

with atheris.instrument_imports(include=["demur"]):
    from demur.config.settings import Settings
    from demur.core.errors import CheckError
    from demur.engines.opening import Engines, open_engines
    from demur.gateway.app import Gateway
    from demur.guard.guard import Guard, collect
    from demur.signals.taa import read_ratings, read_uncertainty
    from demur.text.fragments import MAX_FRAGMENT, Splitter
    from demur.text.json_leaves import JsonSplitter
    from demur.text.markdown import BlockKind
    from demur.text.phrases import canonical
    from demur.text.tokens import Token
    from demur.text.value_reader import read_values
    from demur.text.words import read_words

from support.script import QUESTION, STONER, ScriptedEngine, delta, request_for, text_of, tokens_of
from support.servers import FakeVllm, chat_body, chunk, ending, running, text_chunks

LOOP = asyncio.new_event_loop()
ODD = [None, True, 0, -1, 7, 10**400, 1e308, float("nan"), "", "x", "\ud800", [], [None], [{}], {}, {"a": 1}]
MARKDOWN = [
    *r"** _ ` ``` ~~~ ```json $ $$ \( \) \[ \] [ ] ( ) ]( { } | < > <think> </think> http://a.b/".split(),
    *[". ", ", ", "! ", ": ", "。", "\n", "\n\n", "\r\n", "\t", "    ", "- ", "1. ", "# ", "> ", '"', " | "],
    *["\n|---|\n", "[Uncertain]", "Unsure from here", "[Unsure]", "東京", "İ", "\ufffd", " word" * 70],
    *[" the", " not", "Yes", " of", " 12 km", " It is by", " word"],
    *[" {Kerouac:0.01}", " Kerouac", " {1957:0.01}", " 1957"],
]
VALUES = [
    *"0 1 7 12 31 59 2019 000 ½ ² ٣ 三 万 年 月 時 $ € % ° + - – / : . , ( ) '".split(),
    *"k m th st v T am p.m. h Uhr".split(),
    *[" ", "\u00a0", " of ", " to ", " and a half ", "March", " May", " Monday", " km", " hours", " minutes"],
    *[" million", " twenty", "-first", " half a", " dozen", "USD", "ORD-", "9" * 30],
]
JSON = [*'{}[],:"\\ \n', *r'\" \n \ud83d \u00e9 true null -1.5e3 1957 "a" "Kerouac" "year": {"a":'.split()]
RATINGS = ["Confidence: ", "Uncertainty: ", "100", "7", "%", "\n", "*", "{", "}", '"confidence_1":', ","]


def mixed(data, pieces):
    """Mostly pieces that mean something, and now and then any character."""
    text = ""
    while data.remaining_bytes():
        at = data.ConsumeIntInRange(0, len(pieces))
        text += pieces[at] if at < len(pieces) else data.ConsumeUnicodeNoSurrogates(2)
    return text


def stream():
    """A sound stream with values swapped and bytes changed, through HTTP and each dialect."""
    vllm = FakeVllm()
    server = running(vllm.app)
    settings = Settings(upstream=f"{server.__enter__()}/v1", probe_interval=3600)
    transport = httpx2.ASGITransport(Gateway(Guard(open_engines(settings), settings)))
    http = httpx2.AsyncClient(transport=transport, base_url="http://gateway/v1")
    call = {"index": 0, "id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    sound = [chunk({"reasoning": "Hm."}), *text_chunks(STONER), chunk({"tool_calls": [call]}), *ending()]
    requests = [
        ("chat/completions", chat_body(logprobs=True, top_logprobs=2)),
        ("chat/completions", chat_body(logprobs=True, abstention={"action": "annotate"})),
        ("responses", {"input": QUESTION, "top_logprobs": 2}),
        ("completions", {"prompt": [QUESTION] * 2, "logprobs": 2}),
    ]

    def slots(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from slots(value[key])

    def run(data, server=server):
        route, body = data.PickValueInList(requests)
        body, steps = body | {"stream": data.ConsumeBool()}, [step.encode() for step in sound]
        for _ in range(data.ConsumeIntInRange(1, 3)):
            at = data.ConsumeIntInRange(0, len(steps) - 2)
            if data.ConsumeBool():
                payload = json.loads(sound[at].removeprefix("data: "))
                holder, key = data.PickValueInList(list(slots(payload)))
                holder[key] = data.PickValueInList(ODD)
                steps[at] = f"data: {json.dumps(payload)}\n\n".encode()
            else:
                cut = data.ConsumeIntInRange(0, len(steps[at]))
                steps[at] = steps[at][:cut] + data.ConsumeBytes(2) + steps[at][cut + 1 :]
        vllm.requests.clear()
        vllm.reply = Response(b"".join(steps), media_type="text/event-stream")
        text = LOOP.run_until_complete(http.post(route, json=body)).text
        assert "internal_error" not in text, steps
        is_doubt_intact = all(step.encode() in steps for step in sound[: -len(ending()) - 1])
        assert "abstention" in body or not is_doubt_intact or "Keroua" not in text, steps

    return run


def markdown():
    engine = ScriptedEngine()
    guard = Guard(Engines(engine), Settings(on_failure="pass", show_reasoning=True))

    def released(deltas, action):
        engine.script = [*deltas, delta(finish_reason="stop")]
        return LOOP.run_until_complete(collect(guard.reply(request_for(action=action))))[0][0]

    def run(data):
        action, step = data.PickValueInList(["mask", "cut", "drop"]), data.ConsumeIntInRange(1, 9)
        script = mixed(data, MARKDOWN)
        try:
            text, tokens = text_of(script), tokens_of(script)
        except ValueError:  # chance has written a probability that is none
            return
        fragments = Splitter().feed(text, flush=True)
        assert "".join(fragment.text for fragment in fragments) == text
        assert all(len(fragment.text) <= MAX_FRAGMENT for fragment in fragments)
        whole = released([delta(text, tokens)], action)
        pieces = [delta(text[at : at + step]) for at in range(0, len(text), step)]
        assert released([delta(tokens=tokens), *pieces], action) == whole, repr(script)
        if "`" not in text and not any(each.kind in (BlockKind.CODE, BlockKind.JSON) for each in fragments):
            for span in released([delta(text, tokens)], "annotate").report.spans:
                if span.doubtful and (name := text[span.start : span.end]) in ("Kerouac", "1957"):
                    repeat = re.compile(rf"(?<= ){name}(?= |$)")
                    shown = len(repeat.findall(whole.delta.text))
                    assert shown <= text[: span.start].count(name), repr(script)

    return run


def values():
    def run(data):
        language, text = data.PickValueInList(["en", "de", "fr", "ru", "zh"]), mixed(data, VALUES)
        found = read_values(text, language)
        edges = [0, *(edge for value in found for edge in (value.start, value.end)), len(text)]
        assert edges == sorted(edges), repr(text)
        assert all(value.start < value.end and value.needs() & value.states() for value in found), repr(text)
        assert all(text[word.start : word.end] == word.text for word in read_words(text, language))
        canonical(text, language)

    return run


def fields():
    """However JSON is cut, it is read alike, and what parsed before its check parses after."""
    engine = ScriptedEngine()
    guard = Guard(Engines(engine), Settings(on_failure="pass"))
    request = request_for(params={"response_format": {"type": "json_object"}})

    def run(data):
        step, text = data.ConsumeIntInRange(1, 9), mixed(data, JSON)
        cuts, splitter = [text[at : at + step] for at in range(0, len(text), step)], JsonSplitter()
        pieces = [piece for cut in cuts for piece in splitter.feed(cut)]
        pieces += splitter.feed("", flush=True)
        assert pieces == list(JsonSplitter().feed(text, flush=True)), repr(text)
        assert "".join(piece.text for piece in pieces) == text
        steps = [delta(cut, [Token(cut, -5.0 * (at % 2) - 0.01)]) for at, cut in enumerate(cuts)]
        engine.script = [*steps, delta(finish_reason="stop")]
        released = LOOP.run_until_complete(collect(guard.reply(request)))[0][0].delta.text
        try:
            json.loads(text)
        except ValueError:
            return
        json.loads(released)

    return run


def ratings():
    def run(data):
        count, text = data.ConsumeIntInRange(1, 3), mixed(data, RATINGS)
        with suppress(CheckError):
            read = read_ratings(text, count)
            assert len(read) == count
            assert all(0 <= value <= 1 for value in read)
        with suppress(CheckError):
            assert 0 <= read_uncertainty(text) <= 1

    return run


if __name__ == "__main__":
    target = {"stream": stream, "markdown": markdown, "values": values, "json": fields, "ratings": ratings}[
        sys.argv.pop(1)
    ]()
    flags = ["-timeout=10", "-len_control=0", "-max_len=100"]
    atheris.Setup([sys.argv[0], *flags, *sys.argv[1:]], lambda raw: target(atheris.FuzzedDataProvider(raw)))
    atheris.Fuzz()
