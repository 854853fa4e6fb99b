// The live panel of a result.

/** Makes each finding with a row open it, below the finding. Returns what stops its sound. */
function linkFindings(summary, rows, link, mixerHost) {
  const findings = [...summary.querySelectorAll(".dsx-finding")];
  const [side, error] = [h("div", { class: "dsx-inspector", hidden: true }), h("div")];
  const showError = (text) => fill(error, text ? problem(text) : null);
  const player = clips(link, showError);
  rows.forEach((numbers, index) => {
    if (!numbers.length) return;
    const open = (row) => (event) => {
      event.stopPropagation();
      findings[index].after(error);
      if (row != null || getSelection().isCollapsed) link.act("open_finding", index, row); // unless text is being copied
    };
    const links = numbers.map((row) => button(`Row ${row.toLocaleString("en")}`, open(row), { class: "dsx-link" }));
    findings[index].classList.add("dsx-choosable");
    findings[index].addEventListener("click", open(null));
    findings[index].append(h("div", { class: "dsx-line dsx-row-links" }, h("span", { class: "dsx-muted" }, "Open"), links));
  });
  summary.append(error, player.audio);
  link.watch("error", showError);
  link.watch("detail", (detail) => {
    player.stop();
    side.hidden = !detail.values;
    fill(side, detail.values ? inspector(detail, link, player) : null);
    if (detail.twin_from) {
      const values = [...side.querySelectorAll(":scope > .dsx-value")];
      side.append(h("div", { class: "dsx-twins" }, h("div", {}, values.slice(0, detail.twin_from)), h("div", {}, values.slice(detail.twin_from))));
    }
    if (detail.values) (findings[detail.finding] ?? findings.at(-1)).after(mixerHost, side);
  });
  return player.stop;
}

function render({ model, el }) {
  const link = connect(model);
  const { html, note, choices, code, offers_code: offersCode } = model.get("view");
  const summary = h("div");
  summary.innerHTML = html; // from the kernel's template, which escapes every value
  const choose = (index) => {
    model.set("trial", model.get("trial") === index ? null : index);
    model.save_changes();
  };
  const evidence = summary.querySelector(".dsx-main-table > details");
  const body = choices.length ? evidence.querySelector("tbody") : null;
  if (body) {
    evidence.open = true;
    evidence.querySelector("summary").append(" (choose one to get its code)");
    fill(body, [...body.rows].map((row, index) => choosableRow(index, () => choose(index), [...row.cells])));
  }
  const block = h("pre", { class: "dsx-code", tabindex: 0 });
  const status = h("span", { class: "dsx-muted", role: "status" });
  const copy = async (done = "Copied.") => {
    status.textContent = (await copyCode(block)) ? done : "The code is selected: press Ctrl+C or ⌘C.";
  };
  let isExporting = false;
  const exportCode = async (event) => {
    if (isExporting || event.detail > 1) return; // a double click is one wish
    isExporting = true;
    if (await insertCell(block, block.textContent.trimEnd())) status.textContent = "The code is in the cell below.";
    else await copy("No cell could be added here, so the code is on the clipboard.");
    isExporting = false;
  };
  const toolbar = h(
    "div",
    { class: "dsx-toolbar" },
    button("Export to a new cell", exportCode, { class: "dsx-button dsx-primary" }),
    button("Copy", () => copy()),
    status,
  );
  el.append(frame("panel", summary, note ? h("p", { class: "dsx-caption dsx-muted" }, note) : null, offersCode ? [toolbar, block] : null));
  link.watch("trial", (trial) => {
    block.textContent = trial == null ? code : choices[trial];
    status.textContent = "";
    markChosen(body, trial);
  });
  const mixerHost = h("div", { class: "dsx-mixer" });
  summary.append(mixerHost);
  const stop = linkFindings(summary, model.get("view").rows, link, mixerHost);
  const closeMixer = mountPlayer(model, mixerHost);
  return () => {
    closeMixer();
    stop();
    link.close();
  };
}
