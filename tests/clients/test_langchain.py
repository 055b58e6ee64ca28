import pytest
from langchain_openai import ChatOpenAI, OpenAI

from support.script import QUESTION

PROMPT = f"user: {QUESTION}\nassistant:"


@pytest.fixture
def options(demur):
    return {"base_url": demur.url, "api_key": demur.key, "model": demur.model, "temperature": 0}


@pytest.fixture(params=[None, True], ids=["chat", "responses"])
def chat(request, options):
    return ChatOpenAI(**options, use_responses_api=request.param)


def test_a_chat_is_masked(chat, assert_masked):
    assert_masked(chat.invoke(QUESTION).text)


def test_a_streamed_chat_is_masked(chat, assert_masked):
    assert_masked("".join(chunk.text for chunk in chat.stream(QUESTION)))


def test_a_batch_of_completions_is_masked(options, assert_masked):
    first, second = OpenAI(**options, max_tokens=16).batch([PROMPT, PROMPT])
    assert_masked(first)
    assert_masked(second)


def test_a_streamed_completion_is_masked(options, assert_masked):
    assert_masked("".join(OpenAI(**options, max_tokens=16).stream(PROMPT)))


@pytest.mark.usefixtures("breaking_off")
def test_a_stream_that_breaks_off_raises(chat):
    with pytest.raises(Exception, match="The engine failed in mid-reply"):
        list(chat.stream(QUESTION))
