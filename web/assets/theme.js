// @ts-check
// Applies the reader's choice of light or dark. It runs before the page is drawn, so that nothing flashes.
{
  const root = document.documentElement;
  const chosen = localStorage.getItem("theme");
  if (chosen) root.dataset.theme = chosen;

  document.addEventListener("click", (event) => {
    if (!(event.target instanceof Element) || !event.target.closest("[data-theme-switch]")) return;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
    root.dataset.theme = next;
    // Whoever switches back to the system's choice follows the system again.
    if (next === system) localStorage.removeItem("theme");
    else localStorage.setItem("theme", next);
    document.dispatchEvent(new Event("themechange"));
  });
}
