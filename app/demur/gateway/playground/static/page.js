// The question, the key and the choice of models.

import { hasKey, listModels, setKey } from "./api.js";
import { Pane } from "./pane.js";

const byId = (id) => document.getElementById(id);
const [form, question, button, compare] = ["ask-form", "question", "ask", "compare"].map(byId);
const panes = [new Pane("First model"), new Pane("Second model")];
let asking = null; // aborts the replies in progress

async function loadModels() {
  byId("problem").textContent = "";
  try {
    const models = await listModels();
    if (button.disabled) offer(models); // after a new key, the user's choice stands
    byId("key-form").hidden = true;
    question.focus();
  } catch (error) {
    if (error.status === 401) askForKey();
    else
      byId("problem").textContent = `The models could not be listed. ${error.message} Reload to try again.`;
  }
}

function offer(models) {
  const names = models.map((model) => model.id);
  const adapters = models.filter((model) => names.includes(model.parent));
  const adapter = adapters.find((model) => model.id === "halt") ?? adapters[0];
  const pair = adapter ? [adapter.parent, adapter.id] : [names[0], names[1] ?? names[0]];
  panes.forEach((pane, index) => {
    pane.picker.append(...names.map((name) => new Option(name, name, false, name === pair[index])));
  });
  byId("panes").append(...panes.map((pane) => pane.root));
  compare.checked = Boolean(adapter);
  compare.disabled = button.disabled = false;
  showPanes();
}

function showPanes() {
  panes[1].root.hidden = !compare.checked;
  panes[1].clear();
}

function askForKey() {
  byId("key-note").textContent = hasKey()
    ? "The gateway refused that key."
    : "This gateway needs a key. It is kept in this tab only.";
  byId("key-form").hidden = false;
  byId("key").focus();
}

async function ask() {
  const numberIn = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);
  const request = {
    messages: [{ role: "user", content: question.value }],
    temperature: numberIn("temperature"),
    max_tokens: numberIn("max-tokens"),
  };
  setAsking(new AbortController());
  const shown = panes.filter((pane) => !pane.root.hidden);
  const errors = await Promise.all(shown.map((pane) => pane.ask(request, asking.signal)));
  setAsking(null);
  if (errors.some((error) => error?.status === 401)) askForKey();
}

function setAsking(controller) {
  asking = controller;
  button.textContent = asking ? "Stop" : "Ask"; // one button, so that focus is not lost
  compare.disabled = Boolean(asking);
  for (const example of byId("examples").children) example.ariaDisabled = Boolean(asking);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!asking && !button.disabled) ask();
});

button.addEventListener("click", (event) => {
  if (!asking) return;
  event.preventDefault();
  asking.abort();
});

question.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") asking?.abort();
});

for (const example of byId("examples").children) {
  example.addEventListener("click", () => {
    if (asking) return;
    question.value = example.textContent;
    form.requestSubmit();
  });
}

compare.addEventListener("change", showPanes);

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  byId("key").value = "";
  loadModels();
});

loadModels();
