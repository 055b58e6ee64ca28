"""The names that scripts, settings files, dashboards and clients hold. A later version may only add."""

import httpx2
import pytest

from demur.config.settings import Settings
from support.released import (
    DOUBTED,
    GOLDEN,
    chat,
    commands,
    golden,
    keys_in,
    metrics_in,
    without_additions,
)
from support.servers import gateway
from support.wire import events_of

# The changelog has the upgrade step: `--recipe halt`.
DEPEND_ON_RECIPE = ("--recipe", "--alpha", "--shots")


@pytest.mark.parametrize("name", [name for name, parameters in golden("commands.json").items() if parameters])
def test_a_command_keeps_its_arguments_and_options(name):
    old, new = golden("commands.json")[name], commands()[name]
    for option in DEPEND_ON_RECIPE if name == "demur halt build" else ():
        old[option]["default"] = None
    # What was required may become optional.
    old = {key: was | {"required": was["required"] and new[key]["required"]} for key, was in old.items()}
    assert without_additions(new, old) == old
    assert [added for added in new.keys() - old.keys() if new[added]["required"]] == []
    assert [kept for kept in old if new[kept]["choices"] and not old[kept]["choices"]] == []


def test_the_settings_keep_their_names_and_defaults():
    old = golden("settings.json")
    assert Settings().model_dump(mode="json", include=set(old["defaults"])) == old["defaults"]
    tables = Settings(models={"a": {}}, halt={"a": {}}).model_dump(mode="json")
    assert without_additions(tables, old["tables"]) == old["tables"]


@pytest.mark.parametrize("name", golden("settings.json")["choices"])
def test_a_setting_keeps_its_choices(name):
    old = golden("settings.json")["choices"][name]
    assert [Settings(**{name: choice}).model_dump(mode="json")[name] for choice in old] == old


def test_the_metrics_keep_their_names_types_and_labels(upstream):
    with gateway(Settings(upstream=upstream, audit="record")) as client:
        client.chat.completions.create(**chat(DOUBTED))
        url = str(client.base_url.join("/metrics"))
        new = metrics_in(httpx2.get(url).text)
    old = metrics_in((GOLDEN / "metrics.txt").read_text(encoding="utf-8"))
    assert without_additions(new, old) == old
    # A further label would split the series that a query reads.
    assert {name: set(new[name]["labels"]) for name in old} == {
        name: set(old[name]["labels"]) for name in old
    }


def test_the_report_keeps_its_keys_streamed_or_not(upstream):
    old = golden("exchanges.json")["masked"]["response"]["choices"][0]["message"]["abstention"]
    with gateway(Settings(upstream=upstream)) as client:
        whole, stream = (
            httpx2.post(f"{client.base_url}chat/completions", json=chat(DOUBTED, stream=stream))
            for stream in (False, True)
        )
    for part in (whole.json()["choices"][0]["message"], events_of(stream.text)[-1]["choices"][0]["delta"]):
        assert set(keys_in(old)) <= set(keys_in(part["abstention"]))
