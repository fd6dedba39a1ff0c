// Shows the view that the address names, as far as the token allows.

import { token } from "./api.js";
import { h } from "./dom.js";
import { hasUnsaved } from "./drafts.js";
import { currentPlace } from "./links.js";
import { problem } from "./live.js";
import { finishLogin } from "./login.js";
import { heading } from "./parts/widgets.js";
import { needsToken, runSession } from "./session.js";
import { offerThemes } from "./theme.js";
import { allocationView } from "./views/allocation.js";
import { clusterView } from "./views/cluster.js";
import { filesView } from "./views/files.js";
import { editView, newJobView } from "./views/job/editor.js";
import { historyView } from "./views/job/history.js";
import { jobView } from "./views/job/overview.js";
import { jobsView } from "./views/jobs.js";
import { nodeView } from "./views/node.js";
import { nodesView } from "./views/nodes.js";
import { queueView } from "./views/queue.js";
import { serviceView, servicesView } from "./views/services.js";
import { terminalView } from "./views/terminal.js";
import { tokenView } from "./views/token.js";
import { newVariableView, variableView } from "./views/variable.js";
import { variablesView } from "./views/variables.js";
import { volumeView, volumesView } from "./views/volumes.js";

// By address. A view is given what stands at each "*".
const VIEWS = {
  cluster: clusterView,
  jobs: jobsView,
  "jobs/*/*": jobView,
  "jobs/*/*/history": historyView,
  "jobs/*/*/edit": editView,
  run: newJobView,
  "allocations/*": allocationView,
  "allocations/*/files": filesView,
  "allocations/*/terminal": terminalView,
  queue: queueView,
  nodes: nodesView,
  "nodes/*": nodeView,
  services: servicesView,
  "services/*/*": serviceView,
  volumes: volumesView,
  "volumes/*/*": volumeView,
  variables: variablesView,
  "variables/new": newVariableView,
  "variables/*/*": variableView,
  token: tokenView,
};
const TABS = { allocations: "jobs", run: "jobs" }; // of the sections that have none of their own
const LINK_WORDS = {
  live: "Live",
  down: "Reconnecting…",
  polling: "Polling",
  leaderless: "No leader",
  none: "",
};

const [main, link, tokenLink] = ["main", "link", "token"].map((id) => document.getElementById(id));
let access, session, shown, loginFault;

function showLink(state) {
  document.body.dataset.link = state;
  if (link.textContent !== LINK_WORDS[state]) link.textContent = LINK_WORDS[state]; // or it is read out again
}

/** Again whenever the reader gives another token. */
function startSession() {
  session?.abort();
  shown?.abort();
  session = new AbortController();
  access = null;
  const onFault = (error) => main.replaceChildren(problem(error));
  runSession(session.signal, { onAccess, onLink: showLink, onFault });
}

/** The view is made anew, so that nothing stays which the token no longer allows. */
function onAccess(found) {
  access = found;
  tokenLink.hidden = !access.ACLEnabled;
  tokenLink.textContent = token.get() ? `Token: ${access.TokenName || "unnamed"}` : "Sign in";
  for (const each of document.querySelectorAll("[data-needs]")) each.hidden = !access[each.dataset.needs];
  showView();
}

function showView() {
  if (!access) return;
  shown?.abort();
  shown = new AbortController();
  const { section, ids, parameters } = currentPlace();
  for (const each of document.querySelectorAll(".top nav a")) {
    each.ariaCurrent = each.hash === `#/${TABS[section] ?? section}` ? "page" : null;
  }
  const view = { signal: shown.signal, access, parameters, startSession, loginFault };
  const [build, given] = needsToken(access) || loginFault ? [tokenView, []] : viewAt([section, ...ids]);
  main.replaceChildren(h("div", { class: "stack" }, build(view, ...given.map(decoded))));
  loginFault = null; // it has been told
  main.querySelector("[autofocus]")?.focus();
}

function viewAt(parts) {
  for (const [address, build] of Object.entries(VIEWS)) {
    const pattern = address.split("/");
    if (
      pattern.length === parts.length &&
      pattern.every((each, place) => each === "*" || each === parts[place])
    ) {
      return [build, parts.filter((_, place) => pattern[place] === "*")];
    }
  }
  return [lostView, []];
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
addEventListener("beforeunload", (event) => {
  if (hasUnsaved()) event.preventDefault();
});
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select, textarea, dialog *")) {
    event.preventDefault();
    search.focus();
  }
});
document.getElementById("skip").onclick = (event) => {
  event.preventDefault(); // the address names the view
  main.focus();
};
offerThemes(document.getElementById("theme"));
loginFault = await finishLogin();
startSession();
