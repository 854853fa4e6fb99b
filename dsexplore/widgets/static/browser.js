// The browser. The kernel sends each page ready to show; this draws it and reports clicks.

function strip(page, link) {
  const largest = Math.max(1, ...page.strip.map((shard) => shard.size_bytes));
  const labelled = page.strip.length <= 12;
  const bars = page.strip.map((shard) => {
    const title = [`${shard.index}: ${shard.name}`, shard.size, shard.problem].filter(Boolean).join(", ");
    const fill = h("span", { class: "dsx-bar", style: `height:${Math.max(8, (100 * shard.size_bytes) / largest)}%` });
    const label = labelled && h("span", { class: "dsx-shard-size" }, (shard.problem ? "⚠ " : "") + shard.size);
    return button([fill, label], () => link.act("show_shard", shard.index), {
      class: `dsx-shard${shard.problem ? " dsx-damaged" : ""}`,
      title,
      onkeydown: stepSideways,
      tabindex: shard.current || shard === page.strip[0] ? 0 : -1,
      "aria-label": title,
      "aria-current": String(shard.current),
      "data-focus": `shard-${shard.index}`,
    });
  });
  const here = page.strip.find((shard) => shard.current);
  const cut = page.strip.length < page.shard_count;
  const range = cut ? ` · the strip shows shards ${page.strip[0].index}–${page.strip.at(-1).index}` : "";
  return [
    h("div", { class: "dsx-strip", role: "group", "aria-label": "Shards" }, bars),
    here && !page.is_sample && h("div", { class: "dsx-muted dsx-small" }, `${here.name} · ${here.size}${range}`),
    page.damaged_count > 0 && damagedShards(page, link),
  ];
}

/** By name, as the strip may not reach them. */
function damagedShards({ damaged, damaged_count }, link) {
  const entry = (shard) => button(shard.name, () => link.act("show_shard", shard.index), { class: "dsx-link", title: shard.problem, "data-focus": `damaged-${shard.index}` });
  const more = damaged_count > damaged.length && `and ${(damaged_count - damaged.length).toLocaleString("en")} more, which dx.check names`;
  return h("div", { class: "dsx-line dsx-small dsx-damage" }, "⚠ Not readable in full:", damaged.map(entry), more);
}

function tree(source, link, open) {
  const lines = source.tree.map((node) => {
    const name = node.name.split("/").at(-1) + (node.kind === "group" ? "/" : "");
    const depth = node.name === "/" ? 0 : node.name.split("/").length - 1;
    const pickable = node.kind === "array" || node.kind === "group";
    const properties = { class: "dsx-link", "aria-current": String(node.name === source.key), "data-focus": node.name };
    return h(
      "div",
      { style: `padding-left:${depth * 16}px` },
      pickable ? button(name, () => link.act("pick_key", node.name), properties) : name,
      h("span", { class: "dsx-muted" }, ` ${node.facts}`),
      node.attributes.map(([key, value]) => h("div", { class: "dsx-attribute dsx-muted" }, `@${key} = ${value}`)),
    );
  });
  const note = source.tree_is_cut && h("div", { class: "dsx-muted" }, "Only the first entries show; data.arrays lists every array.");
  return h("details", { open }, h("summary", {}, "Tree"), h("div", { class: "dsx-tree" }, lines, note));
}

function picker(label, options, chosen, pick) {
  const entries = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  const onchange = (event) => pick(event.target.value);
  return h("label", {}, `${label} `, h("select", { "aria-label": label, "data-focus": label, onchange }, entries));
}

function table(page, wishes, link, player) {
  const cell = (view, position, column) => {
    if (view.image) return h("td", {}, picture(view, "dsx-thumb"));
    if (view.kind === "tokens") return h("td", {}, tokenView(view));
    if (view.kind === "chat") return h("td", {}, chatLines(view));
    const text = h("span", { class: `dsx-cell dsx-is-${view.kind}`, title: view.text }, view.text);
    return h("td", {}, view.kind === "audio" ? h("div", { class: "dsx-line" }, player.control(position, column), text) : text);
  };
  const header = page.columns.map((column) => {
    const way = wishes.column === column.order && (wishes.descending ? "descending" : "ascending");
    return h("th", { "data-key": column.key, "data-type": column.type, "aria-sort": way }, sorter(column, wishes, link), h("div", { class: "dsx-header" }));
  });
  const rows = page.rows.map((row, position) =>
    choosableRow(position, () => link.act("inspect", position), [
      h("td", { class: "dsx-muted dsx-row-number" }, row.label),
      ...row.cells.map((view, at) => cell(view, position, page.columns[at].name)),
    ]),
  );
  return h("table", { class: "dsx-table" }, h("thead", {}, h("tr", {}, h("th", {}, "row"), header)), h("tbody", {}, rows));
}

/** Each row's first picture, over its caption. */
function grid(page, link) {
  const tiles = page.rows.map((row, position) => {
    const view = row.cells.find((each) => each.image) ?? row.cells.find((each) => each.kind === "error");
    const label = row.cells[page.caption]?.text ?? "";
    const content = view?.image ? picture(view, "dsx-tile-picture") : h("span", { class: `dsx-tile-picture dsx-is-${view?.kind ?? "null"}` }, view ? "unreadable" : "no picture");
    const caption = h("span", { class: "dsx-cell dsx-small", title: label }, h("span", { class: "dsx-muted" }, label ? `${row.label}: ` : row.label), label);
    return button([content, caption], () => link.act("inspect", position), { class: "dsx-tile", onkeydown: stepSideways, "data-focus": `tile-${position}` });
  });
  return h("div", { class: "dsx-grid" }, tiles);
}

function render({ model, el }) {
  const link = connect(model);
  const [title, shards, arrays, pickers, error, problems, classes] = Array.from({ length: 7 }, () => h("div"));
  const showError = (text) => fill(error, text ? problem(text) : null);
  const player = clips(link, showError);
  const previous = button("‹ Previous", () => link.act("previous_page"));
  const next = button("Next ›", () => link.act("next_page"));
  const sample = button("Random sample", () => link.act("sample"));
  const onkeydown = ({ key, target }) => {
    if (key !== "Enter") return;
    const typed = target.value.replace(/[\s,_]/g, "");
    if (/^-?\d+$/.test(typed)) link.act("go_to", Number(typed));
    else showError(`"${target.value}" is not a row. Type a whole number, or -1 for the last row.`);
  };
  const jump = h("input", { type: "text", inputmode: "numeric", size: 9, placeholder: "Go to row", "aria-label": "Go to row", onkeydown });
  const status = h("span", { class: "dsx-muted dsx-status dsx-push", role: "status" });
  const rows = h("div", { class: "dsx-scroll dsx-rows" });
  const side = h("div", { class: "dsx-inspector" });
  const mixerHost = h("div", { class: "dsx-mixer" });
  const search = filters(link, showError);
  const all = button("All rows", () => link.act("show_all"));
  const tiles = button("Grid", () => link.act("show_grid", !model.get("grid")));
  const note = h("div", { class: "dsx-line dsx-muted dsx-small dsx-note" });
  const drawHeaders = () => fillHeaders(rows, model.get("headers"), link);
  const mark = () => markChosen(rows.querySelector("tbody, .dsx-grid"), model.get("detail").position);
  pickers.className = "dsx-line dsx-pickers";
  const toolbar = h("div", { class: "dsx-toolbar" }, pickers, previous, next, jump, sample, tiles, status);
  const choosing = h("div", { class: "dsx-toolbar" }, search.controls, all);
  const panes = h("div", { class: "dsx-panes" }, rows, side);
  const root = frame("browser", title, shards, arrays, toolbar, choosing, search.line, search.block, error, problems, classes, panes, note, mixerHost, player.audio);
  el.append(root);
  const closeMixer = mountPlayer(model, mixerHost);

  link.watch("source", (source) => {
    fill(title, h("b", { class: "dsx-title", title: source.path }, source.name), h("span", { class: "dsx-muted" }, source.description));
    const scrolled = arrays.querySelector(".dsx-tree")?.scrollTop ?? 0;
    refill(arrays, source.tree.length > 0 && tree(source, link, arrays.querySelector("details")?.open ?? true));
    arrays.querySelector(".dsx-tree")?.scrollTo(0, scrolled);
    const keys = source.tree.filter((node) => node.kind === "array" || node.name === source.key).map(({ name }) => [name, name]);
    refill(
      pickers,
      source.splits.length > 1 && picker("Split", source.splits.map((name) => [name, name]), source.split, (name) => link.act("pick_split", name)),
      keys.length > 1 && picker("Array", [["", "(main arrays)"], ...keys.filter(([name]) => name !== "/")], source.key, (name) => link.act("pick_key", name)),
    );
    sample.disabled = !source.can_sample;
  });
  let drawn = "";
  /** A count or a search that goes on changes the page but not its rows, which then keep their sound and their scrolling. */
  const drawRows = (page, isGrid) => {
    const state = JSON.stringify([page.columns, page.rows, isGrid, model.get("wishes")]);
    if (state === drawn) return;
    drawn = state;
    if (rows.querySelector('.dsx-play[aria-pressed="true"]')) player.stop();
    const focused = rows.contains(document.activeElement) && document.activeElement.dataset.focus;
    fill(rows, page.columns.length > 0 && (isGrid ? grid(page, link) : table(page, model.get("wishes"), link, player)));
    drawHeaders();
    mark();
    if (focused) focusOn(rows, focused);
    rows.scrollTop = 0;
  };
  const drawPage = () => {
    const page = model.get("page");
    const isGrid = model.get("grid");
    refill(shards, page.shard_count > 1 && strip(page, link));
    fill(problems, page.problems.map(problem));
    drawRows(page, isGrid);
    tiles.hidden = !isGrid && !page.rows.some((row) => row.cells.some((view) => view.image));
    tiles.setAttribute("aria-pressed", isGrid);
    note.hidden = isGrid;
    all.hidden = !page.is_sample;
    previous.disabled = !page.has_previous;
    next.disabled = !page.has_next;
    status.textContent = page.status;
  };
  link.watch("page", drawPage);
  link.watch("grid", drawPage);
  link.watch("wishes", drawPage);
  link.watch("classes", (list) => fill(classes, list.bars ? classList(list, link) : null));
  link.watch("detail", (detail) => {
    if (side.querySelector('[aria-pressed="true"]')) player.stop();
    const hadFocus = side.contains(document.activeElement);
    const closed = rows.querySelector('[aria-selected="true"]');
    side.hidden = !detail.values;
    fill(side, detail.values ? inspector(detail, link, player) : null);
    mark();
    if (hadFocus && side.hidden) closed?.focus();
    // In a narrow window it stands below the rows. Only a click scrolls, and not a cell that runs.
    if (!side.hidden && rows.contains(document.activeElement) && side.offsetTop > rows.offsetTop) side.scrollIntoView({ block: "nearest" });
  });
  link.watch("headers", (headers) => {
    drawHeaders();
    const ask = () => {
      fill(note, "Summarising a sample…");
      link.act("summarise");
    };
    if (headers.is_due) ask();
    else fill(note, headers.note ? `Headers: ${headers.note[0].toLowerCase()}${headers.note.slice(1)} Click a bar to filter all rows by it, and a name to sort.` : button("Summarise the columns", ask));
  });
  link.watch("busy", (busy) => {
    root.setAttribute("aria-busy", busy);
    if (busy) showError(""); // also one that the kernel never knew of
  });
  link.watch("error", showError);
  return () => {
    player.stop();
    closeMixer();
    link.close();
  };
}
