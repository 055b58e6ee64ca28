import asyncio
from typing import Literal

import openai
import pytest
from agents import (
    Agent,
    ModelSettings,
    OpenAIProvider,
    RunConfig,
    Runner,
    function_tool,
    set_tracing_disabled,
)

from support.script import QUESTION
from support.servers import chunk, ending

CALL = [
    chunk({"tool_calls": [{"index": 0, "id": "call_1", "function": {"name": "find_shelf"}}]}),
    *(
        chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
        for piece in '{"title": "Stoner"}'
    ),
    *ending("tool_calls"),
]

set_tracing_disabled(True)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def run(request, demur):
    async def ask(agent):
        async with openai.AsyncOpenAI(base_url=demur.url, api_key=demur.key) as client:
            config = RunConfig(model_provider=OpenAIProvider(openai_client=client))
            if not request.param:
                return await Runner.run(agent, QUESTION, run_config=config)
            result = Runner.run_streamed(agent, QUESTION, run_config=config)
            raw = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
            deltas = [event.delta for event in raw if event.type == "response.output_text.delta"]
            assert "".join(deltas) == result.final_output
            return result

    def run(tools=(), **settings):
        settings = ModelSettings(temperature=0, **settings)
        return asyncio.run(
            ask(Agent("Librarian", model=demur.model, tools=[*tools], model_settings=settings))
        )

    return run


def test_an_agents_answer_is_masked(run, assert_masked):
    result = run()
    assert_masked(result.final_output, result.new_items[-1].raw_item.abstention)


def test_a_call_arrives_whole_and_the_prose_after_it_is_checked(run, vllm, assert_masked):
    titles = []

    @function_tool
    def find_shelf(title: Literal["Stoner", "Emma"]) -> str:
        """Says where the library keeps a book."""
        titles.append(title)
        return "The novel is on the third shelf."

    prose = vllm.reply
    vllm.reply = lambda body: prose if body["messages"][-1]["role"] == "tool" else CALL
    result = run([find_shelf], tool_choice="find_shelf")  # a small model calls no tool by itself
    assert titles == ["Stoner"]
    kinds = [item.type for item in result.new_items]
    assert kinds == ["tool_call_item", "tool_call_output_item", "message_output_item"]
    assert_masked(result.final_output, result.new_items[-1].raw_item.abstention)


@pytest.mark.usefixtures("breaking_off")
def test_a_reply_that_breaks_off_raises(run):
    with pytest.raises(openai.APIError, match="The engine failed in mid-reply"):
        run()
