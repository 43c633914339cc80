// Forms and questions: one press acts once, and typing is not lost.

import "./sending.js";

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

// A held key would go on to press the button that takes the place of the first.
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.target.matches("button") && event.preventDefault());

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
    ((other.type === "radio" && question.querySelector(":checked")) || other).focus();
  }
});

addEventListener("input", (event) => event.target.form?.toggleAttribute("data-edited", true));
