"""Open WebUI in Chromium, on the settings that compose.yaml gives it and the gateway."""

import os
import re

import httpx2
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from support.browser import visit
from support.deployed import ROOT, container, process, program
from support.script import QUESTION, STONER, yes_with
from support.servers import chunk, ending, free_port, stream_of, wait_until

REAL = "DEMUR_TEST_UPSTREAM" in os.environ
SLOW = 180_000  # milliseconds, for a model on a CPU
KEY = "client-key"
ACCOUNT = {"name": "Reader", "email": "reader@example.com", "password": "a-long-password"}
NOTES = "The Harlow Point lighthouse was built in 1887. Its first keeper was Edith Marsh."
FOR_A_TEST = {
    "ANONYMIZED_TELEMETRY": "false",
    "ENABLE_COMMUNITY_SHARING": "false",
    "ENABLE_VERSION_UPDATE_CHECK": "false",
    "ENABLE_FOLLOW_UP_GENERATION": "false",
    "ENABLE_TAGS_GENERATION": "false",
    "ENABLE_RETRIEVAL_QUERY_GENERATION": "false",
    "TASK_MODEL_PARAMS": '{"temperature": 0, "max_tokens": 40}',
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAG_EMBEDDING_MODEL_AUTO_UPDATE": "false",
}


@pytest.fixture(scope="module")
def browser():
    program("open-webui")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="module")
def gateway(browser, upstream, tmp_path_factory):
    root = tmp_path_factory.mktemp("gateway")
    (root / "etc").mkdir()
    (root / "etc/demur").symlink_to(ROOT / "deploy")
    keys = {"DEMUR_API_KEYS": KEY}
    if key := os.environ.get("DEMUR_TEST_KEY"):
        keys["DEMUR_UPSTREAM_KEY"] = key
    with container(root, keys, upstream[1].removesuffix("/v1")) as url:
        yield url


@pytest.fixture(scope="module")
def webui(gateway, tmp_path_factory):
    """Its URL, and a browser's storage once the user has signed in."""
    folder, port = tmp_path_factory.mktemp("webui"), free_port()
    url = f"http://127.0.0.1:{port}"
    settings = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["open-webui"]["environment"]
    settings |= {"OPENAI_API_BASE_URL": f"{gateway}/v1", "OPENAI_API_KEY": KEY, "WEBUI_SECRET_KEY": "s" * 32}
    settings |= {"DATA_DIR": str(folder)}
    command = [program("open-webui"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    with (
        process(command, folder / "log", env=os.environ | FOR_A_TEST | settings, cwd=folder) as is_alive,
        httpx2.Client(base_url=url, timeout=60) as api,
    ):

        def is_up():
            try:
                return is_alive() and api.get("/health").is_success
            except httpx2.TransportError:
                return False

        wait_until(is_up, seconds=300)
        token = api.post("/api/v1/auths/signup", json=ACCOUNT).raise_for_status().json()["token"]
        api.post(
            "/api/v1/users/user/settings/update",
            json={"ui": {"showChangelog": False, "params": {"temperature": 0}}},
            headers={"authorization": f"Bearer {token}"},
        ).raise_for_status()
        yield url, {"origins": [{"origin": url, "localStorage": [{"name": "token", "value": token}]}]}


class Chat:
    def __init__(self, page):
        self.page = page
        self.title = page.get_by_role("heading", level=1)
        self.reply = page.locator("#response-content-container")

    def list_models(self):
        self.page.get_by_role("button", name="Selected model").click()
        return self.page.get_by_role("listbox", name="Available models")

    def choose(self, model):
        self.list_models().get_by_role("option", name=f"Select {model} model").click()

    def upload(self, path):
        self.page.get_by_role("button", name="More", exact=True).click()
        with self.page.expect_file_chooser() as chooser:
            self.page.get_by_text("Upload Files").click()
        with self.page.expect_response(re.compile("/process/status"), timeout=SLOW) as processing:
            chooser.value.set_files(path)
        processing.value.finished()

    def ask(self, question=QUESTION):
        box = self.page.get_by_role("textbox", name="How can I help")
        box.fill(question)
        box.press("Enter")
        self.page.get_by_role("button", name="Regenerate").wait_for(timeout=SLOW)


@pytest.fixture
def chat(browser, webui):
    url, signed_in = webui
    with visit(browser, url, storage_state=signed_in) as opened:
        yield Chat(opened.page)


def answer_with(vllm, script):
    def reply(body):
        prompt = body["messages"][-1]["content"]
        if "<chat_history>" in prompt:
            return stream_of('{"title": "{Campus:0.01} Novels"}')
        if "<statement>" in prompt:
            (verdict,) = yes_with(0.99 if "Edith" in prompt.partition("<statement>")[2] else 0.01)
            return [chunk({"content": verdict.text}, verdict.tokens), *ending("length")]
        return stream_of(script)

    vllm.reply = reply


def total(gateway, metric, **labels):
    families = text_string_to_metric_families(httpx2.get(f"{gateway}/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == metric]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_a_named_model_is_listed_and_brings_its_policy(chat, vllm):
    answer_with(vllm, STONER)
    chat.choose("careful")
    chat.ask()
    expect(chat.reply).to_have_text("Unsure from here")


def test_a_masked_reply_renders(chat, vllm, assert_masked):
    answer_with(vllm, f"{STONER} It sold well. It is short.")
    chat.ask()
    expect(chat.reply).to_contain_text("[Uncertain]")
    assert_masked(chat.reply.inner_text().strip())
    assert not any("tools" in body for body in vllm.requests)  # vLLM refuses them without a parser


@pytest.mark.skipif(REAL, reason="only the stand-in writes on cue")
def test_no_marker_is_read_as_a_link(chat, vllm):
    answer_with(vllm, "{Tom Reed:0.01}: Scotland\n\nIt is set in {Maine:0.01}(1990).")
    chat.ask()
    lines = ["[Uncertain] : Scotland", "It is set in [Uncertain] (1990)."]
    expect(chat.reply.get_by_role("paragraph")).to_have_text(lines)


def test_a_chat_gets_its_title(chat, vllm, gateway):
    answer_with(vllm, STONER)
    before = total(gateway, "demur_skips_total", reason="json")
    question = "I found the novel Stoner in a shop. Who wrote it?"
    chat.ask(question)
    # Open WebUI falls back on the question where it cannot read a title.
    written = re.compile(rf"^(?!\s*(New Chat|{re.escape(question)}))") if REAL else "Campus Novels"
    expect(chat.title).to_have_text(written, timeout=SLOW)
    assert total(gateway, "demur_skips_total", reason="json") > before


def test_a_question_on_a_file_is_checked_against_it(chat, vllm, gateway, tmp_path):
    answer_with(vllm, "The first keeper was Edith Marsh [1]. She retired in 1902.")  # sure of both
    before = total(gateway, "demur_check_tokens_total")
    (notes := tmp_path / "lighthouse.txt").write_text(NOTES)
    chat.choose("grounded")
    chat.upload(notes)
    chat.ask("Who was the first keeper of the lighthouse?")
    expect(chat.reply).to_contain_text("Edith Marsh")
    assert total(gateway, "demur_check_tokens_total") > before
    if not REAL:
        expect(chat.reply).to_contain_text("She retired in [Uncertain].")
