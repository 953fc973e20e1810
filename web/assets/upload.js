// @ts-check
// Sends the chosen files one by one, each as the body of a request, so that none is held in memory on the way.
import { reason, say } from "./status.js";

const input = /** @type {HTMLInputElement | null} */ (document.getElementById("upload-files"));
const button = /** @type {HTMLButtonElement | null} */ (document.getElementById("upload"));
const problem = /** @type {HTMLElement} */ (document.getElementById("upload-problem"));

/**
 * @param {string} url
 * @param {File} file
 * @returns {Promise<string>} why it failed, or nothing
 */
function send(url, file) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.upload.onprogress = ({ loaded, total }) => say(`Uploading ${file.name}: ${Math.floor((100 * loaded) / (total || 1))}%`, 30);
    request.onloadend = () => resolve(request.status === 204 ? "" : reason(request.responseText));
    request.open("PUT", url);
    request.send(file);
  });
}

button?.addEventListener("click", () => input?.click());

input?.addEventListener("change", async () => {
  const files = [...(input.files ?? [])];
  input.value = "";
  const listed = [...document.querySelectorAll("tr[data-name]")].map((row) => row.getAttribute("data-name"));
  const taken = files.map((file) => file.name).filter((name) => listed.includes(name));
  if (!button || (taken.length > 0 && !confirm(`Replace ${taken.join(", ")}?`))) return;
  const { url = "", folder = "" } = input.dataset;
  button.disabled = problem.hidden = true;
  for (const [done, file] of files.entries()) {
    const failure = await send(`${url}?${new URLSearchParams({ path: `${folder}/${file.name}` })}`, file);
    if (failure) {
      problem.textContent = `${file.name} was not uploaded${done > 0 ? `, but the ${done} before it were` : ""}. ${failure}`;
      button.disabled = problem.hidden = false;
      say("");
      return;
    }
  }
  location.assign(`${url}?${new URLSearchParams({ path: folder })}`);
});
