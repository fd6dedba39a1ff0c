// Finds out what the token allows, follows the events, and shows the view that the address names.

import { getAccess, token } from "./api.js";
import { h } from "./dom.js";
import { followEvents } from "./events.js";
import { currentPlace } from "./links.js";
import { problem } from "./live.js";
import { heading } from "./parts/widgets.js";
import { offerThemes } from "./theme.js";
import { sleep } from "./time.js";
import { allocationView } from "./views/allocation.js";
import { clusterView } from "./views/cluster.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { nodeView } from "./views/node.js";
import { nodesView } from "./views/nodes.js";
import { tokenView } from "./views/token.js";

// By the address's first word, and the number of ids after it.
const VIEWS = {
  "cluster/0": clusterView,
  "jobs/0": jobsView,
  "jobs/2": jobView,
  "allocations/1": allocationView,
  "nodes/0": nodesView,
  "nodes/1": nodeView,
  "token/0": tokenView,
};
const LINK_WORDS = { live: "Live", down: "Reconnecting…", polling: "Polling", none: "" };
const RETRY_MS = 2_000;

const [main, link, tokenLink] = ["main", "link", "token"].map((id) => document.getElementById(id));
let access, session, shown;

function showLink(state) {
  document.body.dataset.link = state;
  link.textContent = LINK_WORDS[state];
}

/** Again whenever the token changes, or is refused. */
async function startSession() {
  session?.abort();
  shown?.abort();
  const { signal } = (session = new AbortController());
  access = null;
  const found = await learnAccess(signal);
  if (signal.aborted) return;
  access = found;
  tokenLink.hidden = !access.ACLEnabled;
  tokenLink.textContent = token.get() ? `Token: ${access.TokenName || "unnamed"}` : "Sign in";
  showView();
  showLink(access.Events || needsToken() ? "none" : "polling");
  if (!access.Events) return;
  await followEvents(access.Index, signal, showLink);
  await sleep(RETRY_MS / 4, signal);
  if (!signal.aborted) startSession();
}

async function learnAccess(signal) {
  while (!signal.aborted) {
    try {
      return await getAccess(signal);
    } catch (error) {
      if (error.status === 403 && token.get()) {
        token.set("");
        return { ACLEnabled: true, wasRefused: true };
      }
      if (signal.aborted) return;
      showLink("down");
      main.replaceChildren(problem(error));
      await sleep(RETRY_MS, signal);
    }
  }
}

const needsToken = () => !token.get() && !(access.Jobs || access.Nodes || access.Events);

function showView() {
  if (!access) return;
  shown?.abort();
  shown = new AbortController();
  const { section, ids, parameters } = currentPlace();
  for (const each of document.querySelectorAll(".top nav a")) {
    each.ariaCurrent = each.hash === `#/${section === "allocations" ? "jobs" : section}` ? "page" : null;
  }
  const view = { signal: shown.signal, access, parameters, startSession };
  const build = needsToken() ? tokenView : (VIEWS[`${section}/${ids.length}`] ?? lostView);
  main.replaceChildren(h("div", { class: "stack" }, build(view, ...ids.map(decoded))));
  main.querySelector("[autofocus]")?.focus();
}

function decoded(id) {
  try {
    return decodeURIComponent(id);
  } catch {
    return id; // typed by hand, with a bare "%"
  }
}

const lostView = () => [heading("No such page"), h("a", { href: "#/jobs" }, "See the jobs")];

addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  showView();
});
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});
document.getElementById("skip").onclick = (event) => {
  event.preventDefault(); // the address names the view
  main.focus();
};
offerThemes(document.getElementById("theme"));
startSession();
