import openai
import pytest

from support.servers import chat_body
from support.wire import validate

NAMED = {"careful": {"model": "tuned", "action": "cut", "sampling": {"temperature": 0.1}}}


def test_models_are_listed_without_the_engines_paths(http):
    response = http.get("models")
    assert [(model["id"], model.get("parent")) for model in response.json()["data"]] == [
        ("base", None),
        ("tuned", "base"),
    ]
    assert "secret" not in response.text
    validate(response.json(), "ListModelsResponse")


def test_a_named_model_is_listed_and_brings_its_policy(configured, vllm):
    with configured(models=NAMED) as client:
        assert [model.id for model in client.models.list()] == ["base", "tuned", "careful"]
        assert client.models.retrieve("careful").id == "careful"
        completion = client.chat.completions.create(**chat_body(model="careful"))
    assert (completion.model, completion.choices[0].message.content) == ("careful", "Unsure from here")
    assert (vllm.requests[0]["model"], vllm.requests[0]["temperature"]) == ("tuned", 0.1)


def test_a_locked_gateway_offers_no_way_round(configured, vllm):
    with configured(models=NAMED, lock=True, hide_engine_models=True) as client:
        assert [model.id for model in client.models.list()] == ["careful"]
        with pytest.raises(openai.NotFoundError):
            client.chat.completions.create(**chat_body(model="tuned"))
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("tuned")
        with pytest.raises(openai.BadRequestError, match="locked"):
            client.chat.completions.create(
                **chat_body(model="careful"), extra_body={"abstention": {"action": "off"}}
            )
    assert vllm.requests == []


@pytest.mark.parametrize(("model", "engine_model"), [("tuned", "tuned"), ("base", "base"), (None, "base")])
def test_a_named_model_stands_in_for_the_engine_model_of_its_name(configured, vllm, model, engine_model):
    with configured(action="annotate", models={engine_model: {"action": "mask"}}) as client:
        assert (
            "[Uncertain]"
            in client.chat.completions.create(**chat_body(model=model)).choices[0].message.content
        )
    assert vllm.requests[0]["model"] == engine_model


def test_a_request_without_a_model_gets_the_default(http):
    assert http.post("chat/completions", json=chat_body(model=None)).json()["model"] == "base"


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("POST", "embeddings", 404), ("POST", "../tokenize", 404), ("GET", "chat/completions", 405)],
)
def test_no_other_route_is_proxied(http, method, path, status):
    response = http.request(method, path)
    assert response.status_code == status
    assert response.json()["error"]["type"] == "invalid_request_error"
