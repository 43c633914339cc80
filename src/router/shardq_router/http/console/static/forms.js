// Forms and questions: one press acts once, and typing is not lost.

const DRAFT = "shardq-draft";
// After this long a request has failed or been abandoned, and may be sent again.
const BUSY_MS = 20000;

export const openQuestion = () => document.querySelector(".ask[open]");

export function closeQuestion() {
  const question = openQuestion();
  if (!question) return;
  question.open = false;
  question.querySelector("summary").focus();
}

const stopsOf = (question) => [...question.querySelectorAll("form :is(a, button, input:not([type=hidden]), select, textarea)")];

// The second half of a double click may land on a button that the first has just put there.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button, .ask > summary")) event.preventDefault();
  else if (event.target.closest("[data-close]")) closeQuestion();
});

// A question covers the page, so the focus must not get behind it.
addEventListener("keydown", (event) => {
  const question = openQuestion();
  if (event.key !== "Tab" || !question) return;
  const stops = stopsOf(question);
  const [edge, other] = event.shiftKey ? [stops[0], stops.at(-1)] : [stops.at(-1), stops[0]];
  const here = document.activeElement;
  const atEdge = here === edge || (here.type === "radio" && here.name === edge.name);
  if (atEdge || !stops.includes(here)) {
    event.preventDefault();
    (other.type === "radio" ? question.querySelector(":checked") : other).focus();
  }
});

addEventListener("input", (event) => event.target.form?.toggleAttribute("data-edited", true));

// Another action reloads the page, so unsaved settings go along, each with what it replaces.
function keepDraft(sent) {
  const form = document.querySelector("form.draft[data-edited]");
  if (!form || form === sent) return;
  const typed = new FormData(form);
  const edited = [...typed.keys()].filter((name) => typed.has(`was.${name}`) && typed.get(name) !== typed.get(`was.${name}`));
  const values = edited.flatMap((name) => [name, `was.${name}`]).map((name) => [name, typed.get(name)]);
  sessionStorage.setItem(DRAFT, JSON.stringify({ action: form.getAttribute("action"), values }));
}

function restoreDraft() {
  const draft = JSON.parse(sessionStorage.getItem(DRAFT));
  const form = document.querySelector("form.draft");
  sessionStorage.removeItem(DRAFT);
  if (!draft?.values.length || draft.action !== form?.getAttribute("action")) return;
  for (const [name, value] of draft.values) form.elements.namedItem(name).value = value;
  form.toggleAttribute("data-edited", true);
}

const setIdle = () => document.body.removeAttribute("aria-busy");

addEventListener("submit", (event) => {
  const method = event.submitter?.getAttribute("formmethod") ?? event.target.getAttribute("method");
  if (method !== "post") return;
  if (document.body.hasAttribute("aria-busy")) return event.preventDefault();
  document.body.setAttribute("aria-busy", "true");
  setTimeout(setIdle, BUSY_MS);
  keepDraft(event.target);
});
addEventListener("pageshow", setIdle);

restoreDraft();
