// @ts-check
// The line in the corner that tells of what happened without a new page.

/** @type {number | undefined} */
let timer;

/**
 * Shows a sentence for a while.
 * @param {string} text
 * @param {number} [seconds]
 * @returns {void}
 */
export function say(text, seconds = 2) {
  const status = document.getElementById("status");
  if (!status) return;
  if (status.textContent !== text) status.textContent = text;
  clearTimeout(timer);
  timer = setTimeout(() => status.replaceChildren(), seconds * 1000);
}

/**
 * Finds the sentence in an error page, which it parses and does not show.
 * @param {string} page
 * @returns {string}
 */
export function reason(page) {
  const inert = document.createElement("template");
  inert.innerHTML = page;
  return inert.content.querySelector("[data-problem]")?.textContent ?? "The connection was lost, or you were signed out.";
}
