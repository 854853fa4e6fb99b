// Puts code into a new cell, or onto the clipboard.

const WAIT_MS = 5000;

/** Runs a JupyterLab command through its command linker, which needs no extension. */
function labCommand(within, command, args = {}) {
  const trigger = h("span", { hidden: true, "data-commandlinker-command": command, "data-commandlinker-args": JSON.stringify(args) });
  within.append(trigger);
  trigger.click();
  trigger.remove();
}

/** Resolves to whether the condition came true. In a notebook that is not trusted, JupyterLab first asks the user. */
async function eventually(condition) {
  for (let end = Date.now() + WAIT_MS; Date.now() < end; await new Promise((go) => setTimeout(go, 40))) {
    if (document.querySelector(".jp-Dialog")) end = Date.now() + WAIT_MS;
    else if (condition()) return true;
  }
  return false;
}

/** Resolves to whether the code now stands in a new cell below the widget's own. */
async function insertCell(within, code) {
  const notebook = within.closest(".jp-Notebook");
  if (!notebook) return false;
  const cells = () => [...notebook.querySelectorAll(".jp-Cell")];
  const own = within.closest(".jp-Cell");
  const before = new Set(cells());
  const firstLine = (cell) => cell?.querySelector(".cm-line")?.textContent;
  labCommand(within, "notebook:insert-cell-below");
  // Text goes only into the cell that has just appeared, never into one of the user's.
  let added;
  const isReady = () => {
    added = cells()[cells().indexOf(own) + 1];
    if (before.has(added) || firstLine(added) !== "") return false;
    if (added.matches(".jp-mod-active")) return true;
    added.querySelector(".cm-content").focus(); // a second click has made another cell the active one
    return false;
  };
  if (!(await eventually(isReady))) return false;
  labCommand(added, "notebook:replace-selection", { text: code });
  return eventually(() => firstLine(added));
}

/** Resolves to whether it worked. Where it did not, the code is left selected. */
async function copyCode(block) {
  try {
    await navigator.clipboard.writeText(block.textContent);
    return true;
  } catch {
    getSelection().selectAllChildren(block);
    return false;
  }
}
