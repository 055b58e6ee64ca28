// One model's reply: as it streams, and then under a threshold of the user's choice.

import { streamReply } from "./api.js";
import { actionOf, preview, readSpans, tippingPoint } from "./preview.js";
import { ShadedText, element } from "./shading.js";
import { describeOutcome, describeReport } from "./wording.js";

const LOCKED =
  "The slider is off: the operator has locked the policy, so withheld text never reaches this page.";
const TICKS = "Each tick is a span. Left of the handle, it is doubtful.";
const STATUSES = { checked: "Checked", skipped: "Not checked", failed: "Check failed" };
const OUTPUTS = ["problem", "seen", "outcome", "written", "detail", "facts", "ticks", "value", "dial-note"];

let isLocked = false;

export class Pane {
  root = document.getElementById("pane").content.firstElementChild.cloneNode(true);
  #part = (name) => this.root.querySelector(`.${name}`);
  picker = this.#part("model");
  #reply = null; // that the slider works on
  #chosen = null; // a threshold, kept from question to question; it means nothing to another model

  constructor(name) {
    this.root.ariaLabel = name;
    this.picker.ariaLabel = name;
    this.picker.addEventListener("change", () => {
      this.#chosen = null;
      this.clear();
    });
    this.#part("slider").addEventListener("input", (event) => this.#choose(event.target.valueAsNumber));
    this.#part("reset").addEventListener("click", () => this.#choose(null));
    this.clear();
  }

  clear() {
    for (const name of OUTPUTS) this.#part(name).replaceChildren();
    this.#reply = null;
    this.#part("slider").disabled = true;
    this.#part("slider").value = 0;
    this.#part("slider").style.setProperty("--at", 0);
    this.#setStatus("idle", "");
  }

  /** Shows whatever goes wrong, and returns the error if there was one. */
  async ask(request, signal) {
    this.clear();
    this.#setStatus("busy", "Writing");
    this.picker.disabled = true;
    try {
      await this.#stream({ ...request, model: this.picker.value }, signal);
    } catch (error) {
      this.#setStatus("broken", signal.aborted ? "Stopped" : "Error");
      if (!signal.aborted) this.#part("problem").textContent = error.message;
      if (this.#part("written").textContent) {
        this.#part("outcome").textContent = "No report came, so the text below was not checked.";
      }
      return error;
    } finally {
      this.picker.disabled = false;
    }
  }

  async #stream(request, signal) {
    const annotates = !isLocked;
    const body = annotates ? { ...request, abstention: { action: "annotate" } } : request;
    const text = new Text();
    this.root.classList.toggle("locked", !annotates);
    this.#part(annotates ? "written" : "seen").replaceChildren(text);
    try {
      for await (const { delta, finish_reason } of streamReply(body, signal)) {
        text.appendData(delta.content ?? "");
        if (finish_reason) this.#finish(text.data, delta.abstention, finish_reason);
      }
    } catch (error) {
      if (!(annotates && error.code === "policy_locked")) throw error;
      isLocked = true;
      await this.#stream(request, signal);
    }
  }

  #finish(text, report, finishReason) {
    const spans = readSpans(text, report);
    const isPreview = report.action === "annotate";
    this.root.classList.toggle("locked", !isPreview);
    this.#setStatus(report.status, STATUSES[report.status]);

    const facts = describeReport(report, isPreview ? actionOf(report) : report.action);
    if (finishReason === "length") facts.push(["Length", "The reply ran into its limit of tokens."]);
    this.#part("facts").append(
      ...facts.flatMap(([term, says]) => [element("dt", "", term), element("dd", "", says)]),
    );

    const shaded = new ShadedText(
      this.#part(isPreview ? "written" : "seen"),
      this.#part("detail"),
      text,
      spans,
    );
    if (isPreview) this.#offerSlider({ text, report, spans, shaded });
    else this.#showEnforced(report, spans, shaded);
  }

  #showEnforced(report, reported, shaded) {
    const fateOf = (span) => (span.stops ? "abstained" : span.isCode ? "code" : "masked");
    const spans = reported.map((span) => ({ ...span, fate: fateOf(span) }));
    shaded.judge(spans);
    this.#part("outcome").textContent = describeOutcome(report, spans);
    this.#part("dial-note").textContent = LOCKED;
    this.#showThreshold(report.threshold);
  }

  #offerSlider(reply) {
    const { report, spans } = reply;
    this.#reply = reply;
    this.#part("slider").disabled = report.status !== "checked";
    this.#part("reset").textContent = `Default ${report.threshold.toFixed(2)}`;
    if (spans.length && report.status === "checked") this.#part("dial-note").textContent = TICKS;
    for (const span of spans) {
      const tick = element("i", "");
      tick.style.setProperty("--confidence", span.confidence);
      tick.style.setProperty("--at", tippingPoint(span, report));
      this.#part("ticks").append(tick);
    }
    this.#choose(this.#chosen);
  }

  #choose(threshold) {
    this.#chosen = threshold;
    const { text, report, spans: reported, shaded } = this.#reply;
    const base = report.status === "checked" ? (threshold ?? report.threshold) : report.threshold;
    const { spans, pieces } = preview(text, report, reported, base);
    const nodes = pieces.map((piece) => (piece.span ? element("mark", "", piece.text) : piece.text));
    this.#part("seen").replaceChildren(...nodes);
    this.#part("outcome").textContent = describeOutcome(report, spans);
    this.#showThreshold(base);
    shaded.judge(spans);
  }

  #showThreshold(base) {
    this.#part("slider").value = base;
    this.#part("slider").style.setProperty("--at", base);
    this.#part("value").textContent = base.toFixed(2);
  }

  #setStatus(state, words) {
    this.root.dataset.state = state;
    this.#part("status").textContent = words;
  }
}
