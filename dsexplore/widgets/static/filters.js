// The browser's condition and search, the list of a column's classes, and the export of what they have chosen.

const DRAWN_CLASSES = 1000; // the box finds the others

/** The boxes, the button that exports, a line with the progress, and a block for the code. */
function filters(link, showError) {
  const box = (action, properties) => h("input", { type: "text", spellcheck: "false", onkeydown: ({ key, target }) => key === "Enter" && link.act(action, target.value), ...properties });
  const condition = box("where", { class: "dsx-condition", placeholder: "Condition in SQL, as in label = 3", "aria-label": "Condition" });
  const text = box("search", { size: 16, placeholder: "Search keys and text", "aria-label": "Search" });
  const [bar, note] = [h("progress", { "aria-label": "Rows searched" }), h("span", { class: "dsx-muted" })];
  const stop = button("Stop", () => link.act("stop_search"));
  const line = h("div", { class: "dsx-line dsx-searching" }, bar, note, stop);
  const block = h("pre", { class: "dsx-code", tabindex: 0, hidden: true });
  const exportCode = async () => {
    try {
      block.textContent = (await link.ask("export")).value;
    } catch (error) {
      return showError(error.message);
    }
    line.hidden = false;
    block.hidden = await insertCell(line, block.textContent.trimEnd());
    if (block.hidden) note.textContent = "The code is in the cell below.";
    else note.textContent = (await copyCode(block)) ? "The code is on the clipboard." : "The code is selected: press Ctrl+C or ⌘C.";
  };
  const exporter = button("Export as code", exportCode);
  let shown = {};
  link.watch("wishes", (wishes) => {
    if (wishes.condition !== shown.condition) condition.value = wishes.condition; // what is being typed elsewhere stays
    if (wishes.text !== shown.text) text.value = wishes.text;
    shown = wishes;
    exporter.hidden = !(wishes.condition || wishes.text || wishes.column);
    block.hidden = true;
  });
  link.watch("searching", (state) => {
    if (!state.note && !stop.hidden) text.value = shown.text; // it was left before its first match
    line.hidden = !state.note;
    bar.hidden = stop.hidden = !state.is_running;
    exporter.disabled = Boolean(state.is_running);
    if (state.share) bar.value = state.share;
    else bar.removeAttribute("value");
    note.textContent = state.note ?? "";
  });
  return { controls: [condition, text, exporter], line, block };
}

/** A column's name. A click sorts upwards, the next downwards, and a third not at all. */
function sorter({ name, key, order }, wishes, link) {
  const isChosen = wishes.column === order;
  const next = isChosen && wishes.descending ? [null] : [order, isChosen];
  const arrow = h("span", { class: "dsx-arrow", "aria-hidden": "true" }, isChosen ? (wishes.descending ? "▼" : "▲") : "↕");
  const title = next[0] ? `Sort by ${order}${isChosen ? ", descending" : ""}` : "Back to the stored order";
  return button([name, arrow], () => link.act("sort", ...next), { class: "dsx-sorter", title, "data-sorted": isChosen, "data-focus": `sort-${key}` });
}

function classList({ name, note, bars }, link) {
  const list = h("div", { class: "dsx-tops" });
  const more = h("div", { class: "dsx-muted dsx-small" });
  const draw = (words) => {
    const found = bars.filter((bar) => bar.label.toLowerCase().includes(words.toLowerCase()));
    const entry = (bar, at) =>
      button([h("span", { class: "dsx-cell" }, bar.label), h("span", {}, bar.count.toLocaleString("en"))], () => link.act("show_class", bar.index), {
        class: false,
        style: `--dsx-share:${(100 * bar.count) / bars[0].count}%`,
        title: `${bar.label}: ${bar.share}`,
        disabled: !bar.count,
        tabindex: at ? -1 : 0,
        onkeydown: stepSideways,
      });
    fill(list, found.slice(0, DRAWN_CLASSES).map(entry));
    fill(more, found.length > DRAWN_CLASSES && `Type a part of a name for the other ${(found.length - DRAWN_CLASSES).toLocaleString("en")}.`);
  };
  draw("");
  const title = bars.length ? `${bars.length.toLocaleString("en")} ${bars.length === 1 ? "class" : "classes"} of ${name}` : name;
  const finder = h("input", { type: "text", size: 14, class: "dsx-push", placeholder: "Find a class", "aria-label": "Find a class", oninput: ({ target }) => draw(target.value) });
  const head = h("div", { class: "dsx-toolbar" }, h("b", {}, title), h("span", { class: "dsx-muted" }, note), finder, button("Close", () => link.act("list_classes", null)));
  return h("div", { class: "dsx-classes dsx-chart", role: "group", "aria-label": "Classes" }, head, list, more);
}
