// A text whose spans can be asked about by pointer, touch and keyboard. The text only ever becomes text nodes.

import { describeSpan } from "./wording.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1 };
const HINT = "Point at a span for its confidence, or Tab to one and use ← →.";

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export class ShadedText {
  #detail;
  #marks;
  #spans = [];
  #current = null; // the index of the span that `detail` describes

  constructor(container, detail, text, spans) {
    this.#detail = detail;
    this.#marks = spans.map((span, index) => this.#mark(span, index));
    container.replaceChildren();
    let at = 0;
    spans.forEach((span, index) => {
      container.append(text.slice(at, span.start), this.#marks[index]);
      at = span.end;
    });
    container.append(text.slice(at));
  }

  /** Takes the same spans, each with its threshold and its fate. */
  judge(spans) {
    this.#spans = spans;
    spans.forEach((span, index) => {
      this.#marks[index].dataset.fate = span.fate;
      this.#marks[index].ariaLabel = `${span.words || "Dropped"}, ${describeSpan(span)}`;
    });
    this.#describe(this.#current);
  }

  #mark(span, index) {
    const mark = element("span", "span", span.words);
    mark.role = "button";
    mark.tabIndex = index ? -1 : 0; // one tab stop, however long the reply
    mark.style.setProperty("--confidence", span.confidence);
    for (const type of ["pointerenter", "focus", "click"]) {
      mark.addEventListener(type, () => this.#describe(index));
    }
    mark.addEventListener("keydown", (event) => {
      const next = event.key in STEPS && !event.altKey && this.#marks[index + STEPS[event.key]];
      if (!next) return;
      event.preventDefault();
      [mark.tabIndex, next.tabIndex] = [-1, 0];
      next.focus();
    });
    return mark;
  }

  #describe(index) {
    this.#current = index;
    this.#marks.forEach((mark, at) => mark.classList.toggle("current", at === index));
    const span = this.#spans[index];
    if (span) this.#detail.replaceChildren(element("b", "", span.words), " ", describeSpan(span));
    else this.#detail.textContent = this.#spans.length ? HINT : "";
  }
}
