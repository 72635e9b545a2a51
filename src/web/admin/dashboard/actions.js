// Buttons that call the API. What an action achieves shows through the status, so no message of success can go stale.
import { reason, session } from "./api.js";

/** A line that says what a group of buttons is doing, or why it failed. */
export function outcomeLine() {
  const line = h("p", "note outcome");
  line.setAttribute("role", "status");
  return line;
}

/**
 * A button has one meaning for good, so a double click cannot undo itself.
 * @param {string} label
 * @param {HTMLElement} outcome from `outcomeLine`
 * @param {() => Promise<unknown>} action
 */
export function actionButton(label, outcome, action) {
  const button = h("button", "", label);
  let isBusy = false;
  button.type = "button";
  button.addEventListener("click", async (event) => {
    if (isBusy || event.detail > 1 || button.ariaDisabled === "true") return;
    isBusy = true;
    outcome.textContent = "Working…";
    outcome.textContent = await action().then(() => "", reason);
    isBusy = false;
    session.dispatchEvent(new Event("changed"));
  });
  return button;
}

/**
 * Unlike `disabled`, this lets the button keep the focus.
 * @param {HTMLElement} button
 * @param {boolean} isUsable
 */
export function setUsable(button, isUsable) {
  button.ariaDisabled = `${!isUsable}`;
}
