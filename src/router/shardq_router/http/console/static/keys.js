// Keyboard shortcuts. Everything they do can also be done with Tab and Enter.

import { closeQuestion, openQuestion } from "./forms.js";

let afterG = false;

function step(by) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  const here = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(0, here + by)]?.querySelector("a")?.focus();
}

const SHORTCUTS = new Map([
  ["/", () => document.querySelector("[role=search] input:not([type=hidden])")?.select()],
  ["j", () => step(1)],
  ["k", () => step(-1)],
  ["?", () => document.getElementById("keys").togglePopover()],
]);

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input, select, textarea");
  if (event.key === "Escape") {
    if (typing) event.target.blur();
    closeQuestion();
  }
  if (typing || openQuestion() || event.ctrlKey || event.metaKey || event.altKey) return;
  if (afterG) {
    [...document.querySelectorAll("nav [data-key]")].find((link) => link.dataset.key === event.key)?.click();
  } else if (SHORTCUTS.has(event.key)) {
    event.preventDefault();
    SHORTCUTS.get(event.key)();
  }
  afterG = event.key === "g";
});
