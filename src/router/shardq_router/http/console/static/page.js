// The page on the screen, and bringing it in line with a newer one from the router.

export const main = document.getElementById("main");
export const page = document.getElementById("page");

export const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
export const leadsToLogin = (response) => response.redirected && new URL(response.url).pathname === "/login";

// Logging in here would take the page away, with all that is typed into it.
export function loginLink() {
  const link = document.createElement("a");
  return Object.assign(link, { href: page.dataset.address, target: "_blank", textContent: "Log in again in a new tab" });
}

// Nodes are kept where they can be, and with them focus and scrolling. Children are matched by
// id and forms by address, so a focused button never comes to stand for another action.
export function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // What someone is typing stays. A question keeps only its fields, since its words and its
  // precondition must follow the page.
  if (old.matches("[data-drawn], [data-edited]:not(.ask > *)")) return;
  if (old.nodeName === "DETAILS") fresh.toggleAttribute("open", old.open);
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const identity = (node) => [node.nodeName, ...["id", "action", "name"].map((name) => node.getAttribute?.(name))].join();
  const spare = Map.groupBy(old.childNodes, identity);
  const children = [...fresh.childNodes].map((child) => {
    const kept = spare.get(identity(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  for (const left of [...spare.values()].flat()) left.remove();
  // Moving a node takes its focus away, so only new and misplaced ones are inserted.
  children.forEach((child, index) => {
    if (old.childNodes[index] !== child) old.insertBefore(child, old.childNodes[index] ?? null);
  });
}
