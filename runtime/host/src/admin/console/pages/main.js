// Takes the token from the link, and shows the page that the fragment names.

import { agent } from "./agent.js";
import { agents } from "./agents.js";
import { chain } from "./chain.js";
import { escalations } from "./escalations.js";
import { ask, signIn, signOut } from "./host.js";
import { live } from "./live.js";
import { log } from "./log.js";
import { empty, heading, present } from "./parts.js";
import { record } from "./record.js";
import { run, runs } from "./runs.js";
import { endSignIn, signInCard } from "./sign-in.js";

const PAGES = new Map(Object.entries({ agents, agent, chain, log, record, runs, run, escalations, live }));
const TABS = new Map(Object.entries({ agent: "agents", chain: "agents", run: "runs" }));
const main = document.querySelector("main");
let latest = 0;

async function show() {
  if (location.hash.startsWith("#token=")) {
    signIn(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/agents");
  }
  const turn = ++latest;
  main.ariaBusy = true;
  let content, name, query;
  try {
    await endSignIn();
    [, name, query] = location.hash.match(/^#\/(\w*)\??(.*)$/) ?? [];
    const host = await ask("host");
    document.getElementById("server").textContent = host.server_id;
    if (host.only_escalations && name !== "escalations") [name, query] = ["escalations", ""];
    for (const tab of document.querySelectorAll("nav a")) tab.hidden = Boolean(host.only_escalations) && tab.hash !== "#/escalations";
    content = await (PAGES.get(name) ?? agents)(Object.fromEntries(new URLSearchParams(query)), host);
  } catch (error) {
    content = error.details?.may_sign_in ? [signInCard()] : [heading("This cannot be shown"), empty(error.message)];
  }
  if (turn !== latest) return;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#/${TABS.get(name) ?? name}` ? "page" : null;
  }
  main.replaceChildren(...present(content));
  main.ariaBusy = false;
  scrollTo(0, history.state?.top ?? 0);
}

// The browser would restore the place before the page has been drawn.
history.scrollRestoration = "manual";
const keepPlace = () => history.replaceState({ top: scrollY }, "");
addEventListener("scrollend", keepPlace);
addEventListener("click", keepPlace, { capture: true });

addEventListener("hashchange", show);
document.getElementById("sign-out").addEventListener("click", () => {
  signOut();
  show();
});
show();
