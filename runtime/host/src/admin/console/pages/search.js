// A form of filters with its results. The filters live in the address, so that back, reload and a
// new tab all keep them.

import { address, empty, link, make, present } from "./parts.js";

export const field = (name, title, placeholder = "") => (given) =>
  make("label", {}, title, make("input", { name, type: "search", placeholder, value: given[name] ?? "" }));

export const choice = (name, title, choices) => (given) => {
  const option = ([value, text]) => make("option", { value, selected: value === (given[name] ?? "") }, text);
  return make("label", {}, title, make("select", { name }, Object.entries(choices).map(option)));
};

// `results(filters, isWanted)` gives the content. `isWanted` turns false once another search has begun.
export async function search(page, given, fields, results, { asYouType = false } = {}) {
  const area = make("div.results", {});
  const form = make("form.filters", {}, fields.map((each) => each(given)), make("button", {}, "Search"));
  const origin = location.hash.split("?")[0];
  let latest = 0;

  async function load(filters) {
    const turn = ++latest;
    const isWanted = () => turn === latest && location.hash.split("?")[0] === origin;
    area.ariaBusy = true;
    const content = await results(filters, isWanted).catch((error) => [problem(page, filters, error)]);
    if (!isWanted()) return;
    area.replaceChildren(...present(content));
    area.ariaBusy = false;
  }

  function apply(isNewPlace) {
    const filters = Object.fromEntries(new FormData(form));
    const place = address(page, filters);
    history[isNewPlace && place !== location.hash ? "pushState" : "replaceState"](null, "", place);
    load(filters);
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    apply(true);
  });
  form.addEventListener("input", ({ target }) => {
    const isChoice = target instanceof HTMLSelectElement;
    if (asYouType && !isChoice) apply(false);
  });
  form.addEventListener("change", ({ target }) => {
    if (target instanceof HTMLSelectElement) apply(true);
  });
  await load(given);
  return [form, area];
}

// Where a name could mean several agents, each is offered.
function problem(page, filters, { message, details }) {
  const offer = (name) => link(page, { ...filters, [details.field]: name }, name);
  return empty(message, details?.choices && make("span.row", {}, details.choices.map(offer)));
}
