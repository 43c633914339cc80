// Sends every form that acts. The page stays until the router has answered, so no failure loses
// what was typed, and the history holds nothing that Back or a reload would send again.

import { leadsToLogin, loginLink, main, page, parse, patch } from "./page.js";

// The router waits a minute for a form's body.
const PATIENCE_MS = 90000;
const IN_DOUBT = "That got no answer, and may or may not have been done";

const setIdle = () => document.body.removeAttribute("aria-busy");

// Above an open question, and in sight wherever the page is scrolled to.
function complain(isOutage, ...words) {
  const note = Object.assign(document.createElement("p"), { id: "problem", className: "note red afloat", role: "alert" });
  note.toggleAttribute("data-outage", isOutage);
  note.append(...words);
  page.before(note);
}

function unmark(form) {
  for (const each of [form, ...form.querySelectorAll("[data-edited]")]) each.removeAttribute("data-edited");
}

function show(fresh) {
  setIdle();
  patch(main, fresh.getElementById("main").cloneNode(true));
  document.title = fresh.title;
  dispatchEvent(new CustomEvent("acted", { detail: fresh }));
}

// The focus goes to the button that now stands where the pressed one stood.
function showDone(form, fresh) {
  const control = form.closest(".ask") ?? form;
  const [holder, place] = [control.parentElement, [...control.parentElement.children].indexOf(control)];
  control.removeAttribute("open");
  unmark(form);
  form.reset();
  show(fresh);
  const successor = holder.isConnected && holder.children[place]?.querySelector("summary, button");
  if (!document.activeElement.checkVisibility() || document.activeElement === document.body) (successor || main).focus();
}

// A field that was typed into keeps its value through a patch.
function showRefusal(form, fresh, isOutage) {
  const question = form.closest(".ask");
  question?.toggleAttribute("open", Boolean(fresh.getElementById(question.id)?.open));
  unmark(form);
  show(fresh);
  form.toggleAttribute("data-edited", true);
  const problem = document.getElementById("problem");
  problem?.toggleAttribute("data-outage", isOutage);
  const cause = main.querySelector("[aria-invalid], .note:has(+ [name=sure])");
  (cause ?? (question?.open ? null : problem))?.focus();
}

function sorted(address) {
  const url = new URL(address, location);
  url.searchParams.sort();
  return url.href;
}

// Returns the address to go on to, if the answer is another page.
async function exchange(form, action, body) {
  const response = await fetch(action, { method: "POST", body, signal: AbortSignal.timeout(PATIENCE_MS) });
  const fresh = await parse(response);
  const content = fresh.getElementById("page");
  const isOutage = response.status >= 502;
  if (leadsToLogin(response) && action !== "/logout") {
    complain(false, "Nothing was done: your login has ended. ", loginLink(), ", then send this again.");
  } else if (!content) {
    const advice = [401, 403].includes(response.status) || response.redirected ? [" ", loginLink(), "."] : [];
    complain(isOutage, `${IN_DOUBT}: status ${response.status}.`, ...advice);
  } else if (response.redirected) {
    if (sorted(content.dataset.address) !== sorted(page.dataset.address)) return response.url;
    showDone(form, fresh);
  } else if (content.hasAttribute("data-broken")) {
    complain(isOutage, fresh.getElementById("problem").textContent);
  } else {
    showRefusal(form, fresh, isOutage);
  }
}

addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  const attribute = (name) => submitter?.getAttribute(`form${name}`) ?? form.getAttribute(name);
  if (attribute("method") !== "post") return;
  event.preventDefault();
  if (document.body.hasAttribute("aria-busy")) return;
  document.body.setAttribute("aria-busy", "true");
  // A second try must send the same fields, such as a proposed key.
  if (form.querySelector(".field")) form.toggleAttribute("data-edited", true);
  for (const old of main.querySelectorAll(":scope > :is(#notice, #problem)")) old.remove();
  const next = await exchange(form, attribute("action"), new URLSearchParams(new FormData(form, submitter))).catch(() =>
    complain(true, `${IN_DOUBT}: the router does not answer. What you typed is still here.`),
  );
  if (!next) setIdle();
  else if (location.pathname === "/login") location.replace(next);
  else location.assign(next);
});
addEventListener("pageshow", setIdle);
