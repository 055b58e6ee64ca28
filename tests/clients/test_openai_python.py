import openai
import pytest

from support.script import QUESTION

MESSAGES = [{"role": "user", "content": QUESTION}]


@pytest.fixture
def client(demur):
    with openai.OpenAI(base_url=demur.url, api_key=demur.key) as client:
        yield client


@pytest.fixture
def asked(demur):
    return {"model": demur.model, "temperature": 0}


def test_a_chat_is_masked(client, asked, assert_masked):
    message = client.chat.completions.create(**asked, messages=MESSAGES).choices[0].message
    assert_masked(message.content, message.abstention)


def test_a_streamed_chat_is_masked(client, asked, assert_masked):
    with client.chat.completions.stream(**asked, messages=MESSAGES) as stream:
        text = "".join(event.delta for event in stream if event.type == "content.delta")
        assert_masked(text, stream.get_final_completion().choices[0].message.abstention)


def test_a_completion_is_masked(client, asked, assert_masked):
    choice = client.completions.create(**asked, prompt=f"user: {QUESTION}\nassistant:").choices[0]
    assert_masked(choice.text, choice.abstention)


def test_a_streamed_completion_is_masked(client, asked, assert_masked):
    chunks = list(client.completions.create(**asked, prompt=f"user: {QUESTION}\nassistant:", stream=True))
    assert_masked("".join(chunk.choices[0].text for chunk in chunks), chunks[-1].choices[0].abstention)


def test_a_response_is_masked(client, asked, assert_masked):
    response = client.responses.create(**asked, input=QUESTION)
    assert_masked(response.output_text, response.abstention, response.output[0].abstention)


def test_a_streamed_response_is_masked(client, asked, assert_masked):
    with client.responses.stream(**asked, input=QUESTION) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        assert_masked(text, stream.get_final_response().abstention)
