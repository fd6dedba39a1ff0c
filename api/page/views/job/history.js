// A job's versions, each with what it changed and how its deployments went.

import { revertButton } from "../../actions/job.js";
import { get } from "../../api.js";
import { h } from "../../dom.js";
import { ago } from "../../format.js";
import { jobLink, segment } from "../../links.js";
import { live } from "../../live.js";
import { deploymentBadge } from "../../parts/deployment.js";
import { diffList } from "../../parts/diff.js";
import { badge, heading, notice, quiet } from "../../parts/widgets.js";

export function historyView(view, namespace, id) {
  const path = `job/${segment(id)}`;
  const load = (signal) =>
    Promise.all([
      get(`${path}/versions`, { namespace, diffs: true }, signal),
      get(`${path}/deployments`, { namespace }, signal),
      get(`ui/${path}/health`, { namespace }, signal),
    ]);

  function draw([{ Versions, Diffs }, deployments, { MayRevertTo }]) {
    const [current] = Versions;
    return Versions.map((version, place) => {
      const title = `Version ${version.Version}`;
      const own = deployments.filter((each) => each.JobVersion === version.Version);
      const undoing = Versions.find((each) => each.Rollback?.FromVersion === version.Version);
      return h(
        "section",
        { class: "card", "aria-label": title, "data-key": title },
        h(
          "div",
          { class: "heading" },
          h("h2", null, title),
          h("span", null, marks(version, current, undoing).map(badge)),
          quiet(
            ago(version.SubmitTime),
            version.Submitter && !version.Rollback && ` by ${version.Submitter}`,
          ),
          h(
            "div",
            { class: "controls actions" },
            version !== current &&
              !current.ParentID &&
              MayRevertTo.includes(version.Version) &&
              revertButton(view, current, version),
          ),
        ),
        version.VersionTag &&
          h(
            "p",
            null,
            "Tagged ",
            h("strong", null, version.VersionTag.Name),
            " ",
            quiet(version.VersionTag.Description),
          ),
        version.Rollback &&
          h(
            "p",
            null,
            `A copy of version ${version.Rollback.ToVersion}, made when version ${version.Rollback.FromVersion} failed.`,
          ),
        undoing && !own.length && notice("bad", "cause", undoing.Rollback.Cause),
        own.map((each) =>
          h("p", null, "Deployment ", deploymentBadge(each), " ", quiet(each.StatusDescription)),
        ),
        Diffs?.[place]
          ? diffList(Diffs[place])
          : quiet(version.Version ? "The oldest version that is kept." : "The first version."),
      );
    });
  }

  return [
    heading(`History of ${id}`, { above: ["Job ", jobLink(namespace, id), " in ", namespace] }),
    live(view, { topics: ["Job", "Deployment"], load, draw }).element,
  ];
}

const marks = (version, current, undoing) =>
  [
    version === current && "current",
    version.Stable && "stable",
    version.Stop && "stopped",
    undoing && "rolled-back",
  ].filter(Boolean);
