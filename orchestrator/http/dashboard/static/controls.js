// Chart readings, copy buttons and keyboard shortcuts. `CLOCKS` and `toast` are live.js's.
"use strict";

const tip = document.getElementById("tip");
let reading = null;

function read(mark) {
  reading?.classList.remove("current");
  reading = mark;
  tip.hidden = !mark;
  if (!mark) return;
  mark.classList.add("current");
  tip.textContent = `${CLOCKS[mark.dataset.clock ?? "second"].format(new Date(mark.dataset.at))}\n${mark.dataset.tip}`;
  const box = mark.getBoundingClientRect();
  const left = box.left + box.width / 2 - tip.offsetWidth / 2;
  const above = box.top - tip.offsetHeight - 6;
  tip.style.left = `${Math.max(8, Math.min(left, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${above < 8 ? box.bottom + 6 : above}px`;
}

addEventListener("pointerover", (event) => read(event.target.closest?.("[data-tip]") ?? null));
addEventListener("focusout", () => read(null));
addEventListener("scroll", () => read(null));

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (move && target.matches(".chart")) {
    const steps = [...target.querySelectorAll("[data-tip]")];
    const at = steps.indexOf(reading);
    read(steps.at(at < 0 ? -1 : (at + move) % steps.length));
    event.preventDefault();
  } else if (key === "Escape") {
    read(null);
  } else if (key === "/" && !target.matches("input, textarea, select")) {
    document.getElementById("search")?.select();
    event.preventDefault();
  } else if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
    target.form?.querySelector("[data-shortcut]")?.click();
  }
});

addEventListener("click", async ({ target }) => {
  const copy = target.closest("[data-copy]");
  if (copy) {
    const source = copy.parentElement.querySelector("code") ?? copy.closest("section").querySelector("pre");
    // Browsers keep the clipboard from pages on plain HTTP, but for localhost.
    if (!navigator.clipboard) return getSelection().selectAllChildren(source);
    await navigator.clipboard.writeText(source.textContent);
    toast("Copied");
  } else if (target.closest("[data-toggle-all]")) {
    const boxes = [...target.closest("fieldset").querySelectorAll("input")];
    const checked = !boxes.every((box) => box.checked);
    for (const box of boxes) box.checked = checked;
  } else if (target.closest(".spark")) {
    target.closest("tr").querySelector("a").click();
  }
});
