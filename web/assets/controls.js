// @ts-check
// Dialogs, menus, copy buttons and forms. Listeners sit on the document, so they serve what htmx swaps in too.
import { say } from "./status.js";

/**
 * Copies an element's text. A page on plain HTTP has no clipboard, so there it is selected instead.
 * @param {Element} element
 * @returns {Promise<void>}
 */
async function copy(element) {
  try {
    await navigator.clipboard.writeText(element.textContent ?? "");
    say("Copied");
  } catch {
    getSelection()?.selectAllChildren(element);
    say("Press Ctrl+C or ⌘C to copy", 4);
  }
}

/**
 * @param {Element | null} spared the menu that holds this stays open
 * @returns {void}
 */
function closeMenus(spared) {
  for (const menu of document.querySelectorAll("details.menu[open]")) {
    if (!menu.contains(spared)) menu.removeAttribute("open");
  }
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  closeMenus(target);
  const dialog = target.closest("[data-opens]")?.nextElementSibling;
  if (dialog instanceof HTMLDialogElement) dialog.showModal();
  target.closest("[data-closes]")?.closest("dialog")?.close();
  const code = target.closest("[data-copy]")?.parentElement?.querySelector("code");
  if (code) void copy(code);
});

document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  document.activeElement?.closest("details.menu")?.querySelector("summary")?.focus();
  closeMenus(null);
});

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || !target.dataset.retype) return;
  target.setCustomValidity(target.value === target.dataset.retype ? "" : `Type ${target.dataset.retype} to confirm.`);
});

// A form is sent once, however often its button is pressed while the answer is on its way.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.getAttribute("method") !== "post" || event.defaultPrevented) return;
  if (form.hasAttribute("aria-busy")) event.preventDefault();
  form.setAttribute("aria-busy", "true");
  // No new page comes if the answer is a download, or the reader stops the wait.
  setTimeout(() => form.removeAttribute("aria-busy"), 10_000);
});

addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form[aria-busy]")) form.removeAttribute("aria-busy");
});

const refused = document.querySelector("dialog[data-open]");
if (refused instanceof HTMLDialogElement) refused.showModal();

const tab = document.querySelector(".tabs [aria-current]");
if (tab instanceof HTMLElement) tab.parentElement?.scrollTo({ left: tab.offsetLeft - innerWidth / 2 });
