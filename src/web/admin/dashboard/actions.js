// Buttons that call the API. What an action achieves shows through the status, so no message of success can go stale.
import { isOutage, reason, session } from "./api.js";

/** How long an outage's message stays if the status never showed that outage. */
const UNSEEN_OUTAGE_MS = 10_000;

/** A line that says what a group of buttons is doing, or why it failed. */
export function outcomeLine() {
  const line = h("p", "note outcome");
  line.setAttribute("role", "status");
  return line;
}

/** @type {Map<HTMLElement, {outages: number, at: number}>} */
const outageLines = new Map();

session.addEventListener("healthy", () => {
  for (const [line, { outages, at }] of outageLines) {
    if (outages === session.outages && performance.now() - at < UNSEEN_OUTAGE_MS) continue;
    line.textContent = "";
    outageLines.delete(line);
  }
});

/**
 * @param {HTMLElement} line from `outcomeLine`
 * @param {() => Promise<unknown>} action
 */
async function attempt(line, action) {
  const { outages } = session;
  outageLines.delete(line);
  line.classList.remove("failed");
  line.textContent = "Working…";
  try {
    await action();
    line.textContent = "";
  } catch (error) {
    line.classList.add("failed");
    line.textContent = reason(error);
    line.scrollIntoView({ block: "nearest" });
    if (isOutage(error)) outageLines.set(line, { outages, at: performance.now() });
  }
  session.dispatchEvent(new Event("changed"));
}

/**
 * A button has one meaning for good, so a double click cannot undo itself.
 * @param {string} label
 * @param {() => unknown} press
 */
export function button(label, press) {
  const node = h("button", "", label);
  let isBusy = false;
  node.type = "button";
  node.addEventListener("click", async (event) => {
    if (isBusy || event.detail > 1 || node.ariaDisabled === "true") return;
    isBusy = true;
    await press();
    isBusy = false;
  });
  return node;
}

/**
 * @param {string} label
 * @param {HTMLElement} outcome from `outcomeLine`
 * @param {() => Promise<unknown>} action
 */
export const actionButton = (label, outcome, action) => button(label, () => attempt(outcome, action));

/**
 * Unlike `disabled`, this lets the button keep the focus.
 * @param {HTMLElement} node
 * @param {boolean} isUsable
 */
export function setUsable(node, isUsable) {
  node.ariaDisabled = `${!isUsable}`;
}

/**
 * @param {string} label
 * @param {Partial<HTMLInputElement>} [settings]
 */
export function field(label, settings) {
  const input = Object.assign(h("input", ""), { autocomplete: "off", autocapitalize: "none", spellcheck: false }, settings);
  return { input, node: h("label", "", label, input) };
}

/**
 * Asks before an action that needs a value or cannot be undone. A refusal shows in the dialog, which is always in view.
 * @param {string} title
 * @param {(Node | string)[]} content
 * @param {string} label of the button that acts
 * @param {() => Promise<unknown>} action if it gives a text, the dialog stays open to show it
 */
export function ask(title, content, label, action) {
  const outcome = outcomeLine(), body = h("div", "dialog-body", ...content.map((part) => (typeof part === "string" ? h("p", "", part) : part)));
  const act = actionButton(label, outcome, async () => {
    const result = await action();
    if (typeof result !== "string") return dialog.close();
    body.replaceChildren(h("p", "", result));
    act.hidden = true;
    close.focus();
  });
  const close = button("Close", () => dialog.close());
  const dialog = h("dialog", "panel", h("h2", "", title), body, outcome, h("div", "actions", close, act));
  act.className = "primary";
  dialog.ariaLabel = title;
  dialog.addEventListener("close", () => dialog.remove());
  body.addEventListener("keydown", (event) => event.key === "Enter" && event.target instanceof HTMLInputElement && act.click());
  document.body.append(dialog);
  dialog.showModal();
}
