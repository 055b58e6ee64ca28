import pytest
from llama_index.core.llms import ChatMessage
from llama_index.llms.openai_like import OpenAILike

from support.script import QUESTION

MESSAGES = [ChatMessage(QUESTION)]


@pytest.fixture
def options(demur):
    return {"api_base": demur.url, "api_key": demur.key, "model": demur.model, "temperature": 0}


def test_a_chat_is_masked_through_completions_by_default(options, assert_masked):
    reply = OpenAILike(**options).chat(MESSAGES)
    assert reply.raw.object == "text_completion"
    assert_masked(reply.message.content, reply.raw.choices[0].abstention)


def test_a_streamed_chat_is_masked_through_completions_by_default(options, assert_masked):
    *_, last = OpenAILike(**options).stream_chat(MESSAGES)
    assert_masked(last.message.content, last.raw.choices[0].abstention)


def test_a_chat_model_is_masked(options, assert_masked):
    reply = OpenAILike(**options, is_chat_model=True).chat(MESSAGES)
    assert_masked(reply.message.content, reply.raw.choices[0].message.abstention)


def test_a_streamed_chat_model_is_masked(options, assert_masked):
    *_, last = OpenAILike(**options, is_chat_model=True).stream_chat(MESSAGES)
    assert_masked(last.message.content, last.raw.choices[0].delta.abstention)
