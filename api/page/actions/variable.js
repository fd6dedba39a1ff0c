// Writes and deletes a variable, unless somebody else has changed it since it was read.

import { ApiError, send } from "../api.js";
import { segment } from "../links.js";

const TEMPLATES = "Templates that read it are rendered again, which may restart their tasks.";

function write(method, { Namespace, Path, ModifyIndex }, body) {
  const asked = { namespace: Namespace, cas: String(ModifyIndex) };
  return send(method, `var/${segment(Path)}`, asked, body).catch((error) => {
    if (error.status !== 409) throw error;
    // The answer is the variable itself, with its values, and not for showing.
    throw new ApiError(
      409,
      ModifyIndex
        ? "It is locked, or somebody has changed it since you opened it. Nothing was written. Reload the page to see it as it is."
        : "There is a variable at that path already. Nothing was written.",
    );
  });
}

/** Its effect names keys, and never a value. */
export function saving(variable, before, Items, onSaved) {
  const [had, has] = [Object.keys(before), Object.keys(Items)];
  const changes = [
    ["adds", has.filter((key) => !had.includes(key))],
    ["changes", has.filter((key) => had.includes(key) && before[key] !== Items[key])],
    ["removes", had.filter((key) => !has.includes(key))],
  ]
    .filter(([, keys]) => keys.length)
    .map(([verb, keys]) => `${verb} ${keys.join(", ")}`);
  return {
    title: `Save ${variable.Path} in ${variable.Namespace}?`,
    effect: () => (changes.length ? `This ${changes.join("; ")}. ${TEMPLATES}` : "This changes nothing."),
    verb: "Save",
    async run() {
      await write("PUT", variable, { Items });
      onSaved();
      return `Saved ${variable.Path}.`;
    },
  };
}

export const deletion = (variable, onDeleted) => ({
  title: `Delete ${variable.Path} in ${variable.Namespace}?`,
  effect: () => `This deletes all its items, which cannot be undone. ${TEMPLATES}`,
  verb: "Delete",
  isDangerous: true,
  async run() {
    await write("DELETE", variable);
    onDeleted();
    return `Deleted ${variable.Path}.`;
  },
});
