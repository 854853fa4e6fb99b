// A loader's batches. The kernel sends each one ready to show.

const FACTS = { name: "field", type: "type", shape: "shape", range: "range", mean: "mean ± std", size: "size" };

function fieldTable(fields) {
  const fact = (field, key) =>
    h("td", { class: `dsx-fact-${key}` }, field[key], key === "shape" && field.samples ? h("span", { class: "dsx-muted" }, ` ${field.samples}`) : null, key === "range" && field.problem ? h("b", { class: "dsx-is-error" }, ` (${field.problem})`) : null);
  const header = h("tr", {}, Object.values(FACTS).map((name) => h("th", {}, name)));
  const rows = fields.map((field) => h("tr", {}, Object.keys(FACTS).map((key) => fact(field, key))));
  return h("table", { class: "dsx-table" }, h("thead", {}, header), h("tbody", {}, rows));
}

function sampleMask(view) {
  const swatch = ([name, colour]) => h("span", {}, h("i", { class: "dsx-swatch", style: `background:${colour}` }), String(name));
  const over = view.over && h("img", { class: "dsx-picture", src: view.over, alt: `Over ${view.under}`, title: `Over ${view.under}` });
  const alone = h("img", { class: "dsx-picture", src: view.image, alt: view.text, title: view.text });
  return h("div", {}, h("div", { class: "dsx-line" }, alone, over), h("div", { class: "dsx-type dsx-classes" }, view.classes.map(swatch)));
}

/** `controls` makes the buttons of this value: `play(part)` and `open()`. */
function sampleValue(view, controls) {
  const text = h("span", { class: `dsx-cell dsx-is-${view.kind}`, title: view.text }, view.text);
  if (view.kind === "audio") {
    const clip = (image, part) => h("div", { class: "dsx-line" }, controls.play(part), image && h("img", { src: image, alt: "" }), !part && text);
    return h("div", {}, [view.image, ...(view.further ?? [])].map(clip));
  }
  if (view.classes) return sampleMask(view);
  if (view.image) return h("img", { class: "dsx-picture", src: view.image, alt: view.text, title: view.text });
  if (view.kind !== "tokens") return view.is_cut ? h("div", { class: "dsx-line" }, text, controls.open()) : text;
  const node = tokenView(view);
  node.firstChild.append(controls.open());
  return node;
}

/** Pictures with short labels stand side by side, and anything else in a table. What came before the transforms comes first. */
function sampleList(page, controlsOf, showsBefore) {
  const places = [...page.columns.keys()];
  const shown = [...places.filter((at) => showsBefore && page.columns[at].is_before), ...places.filter((at) => !page.columns[at].is_before)];
  const value = (row, at) => sampleValue(row.cells[at], controlsOf(Number(row.label), at));
  const views = page.rows.flatMap((row) => shown.map((at) => row.cells[at]));
  const isPicture = (view) => view.kind === "image";
  if (views.some(isPicture) && views.every((view) => isPicture(view) || (view.kind !== "audio" && !view.is_cut))) {
    const size = (row, at) => page.columns[at].is_before && isPicture(row.cells[at]) && h("div", { class: "dsx-type" }, row.cells[at].text);
    const named = (row, at) => h("div", {}, h("div", { class: "dsx-type" }, page.columns[at].name), value(row, at), size(row, at));
    const card = (row) =>
      h("div", { class: "dsx-card" }, h("div", { class: "dsx-muted" }, `sample ${row.label}`), h("div", { class: "dsx-card-values" }, shown.map((at) => named(row, at))));
    return h("div", { class: "dsx-cards" }, page.rows.map(card));
  }
  const header = h("tr", {}, ["sample", ...shown.map((at) => page.columns[at].name)].map((name) => h("th", {}, name)));
  const rows = page.rows.map((row) =>
    h("tr", {}, h("td", { class: "dsx-muted dsx-row-number" }, row.label), shown.map((at) => h("td", {}, value(row, at)))),
  );
  return h("table", { class: "dsx-table" }, h("thead", {}, header), h("tbody", {}, rows));
}

function render({ model, el }) {
  const link = connect(model);
  const [title, error, pager] = [h("span"), h("div"), h("div", { class: "dsx-toolbar" })];
  const [fields, samples] = ["dsx-fields", "dsx-samples"].map((name) => h("div", { class: `dsx-scroll ${name}` }));
  const showError = (text) => fill(error, text ? problem(text) : null);
  const mark = () =>
    samples.querySelectorAll(".dsx-play").forEach((control) => {
      const sounds = !audio.paused && control.dataset.clip === audio.dataset.clip;
      control.setAttribute("aria-pressed", sounds);
      control.textContent = sounds ? "■" : "▶";
    });
  const audio = h("audio", { onplay: mark, onpause: mark });
  const stop = () => audio.pause();
  const toggle = async (sample, column, part) => {
    const clip = `${sample} ${column} ${part}`;
    if (!audio.paused && audio.dataset.clip === clip) return audio.pause();
    try {
      const { buffers } = await link.ask("clip", sample, column, part);
      URL.revokeObjectURL(audio.src);
      audio.dataset.clip = clip;
      audio.src = URL.createObjectURL(new Blob([buffers[0]], { type: "audio/wav" }));
      takeSound(stop);
      await audio.play();
    } catch (failure) {
      if (failure.name !== "AbortError") showError(`Sample ${sample} cannot be played: ${failure.message}`);
    }
  };
  const reader = h("div", { class: "dsx-inspector", hidden: true });
  const report = (failure) => showError(failure.message);
  const open = async (sample, column) => {
    const fetchStretch = async (...where) => (await link.ask("read", sample, column, ...where)).value;
    const view = await fetchStretch(0);
    const name = h("b", {}, `${model.get("page").columns[column].name} of sample ${sample}`);
    const close = button("Close", () => (reader.hidden = true), { class: "dsx-button dsx-push" });
    fill(reader, h("div", { class: "dsx-line" }, name, close), valueReader(view, fetchStretch));
    reader.hidden = false;
    close.focus({ preventScroll: true });
    reader.scrollIntoView({ block: "nearest" });
  };
  const controlsOf = (sample, column) => ({
    play: (part) =>
      button("▶", () => toggle(sample, column, part), {
        class: "dsx-button dsx-play",
        "aria-label": `Play sample ${sample}${part ? `, part ${part}` : ""}`,
        "data-clip": `${sample} ${column} ${part}`,
      }),
    open: () => button("Show all", () => open(sample, column).catch(report), { class: "dsx-link" }),
  });
  const previous = button("‹ Previous batch", () => link.act("previous_batch"), { class: "dsx-button dsx-push" });
  const next = button("Next batch ›", () => link.act("next_batch"));
  const root = frame("batches", h("div", { class: "dsx-line dsx-heading" }, title, previous, next), error, fields, pager, samples, reader, audio);
  el.append(root);

  let showsBefore = false;
  const draw = (page) => {
    audio.pause();
    reader.hidden = true;
    const last = page.first + page.rows.length;
    const turn = (label, first, disabled) => button(label, () => link.act("show_samples", first), { disabled, "data-focus": label });
    fill(title, h("b", { class: "dsx-title", role: "status" }, page.title), h("span", { class: "dsx-muted" }, page.description));
    fill(fields, fieldTable(page.fields));
    const hasBefore = page.columns.some((column) => column.is_before);
    const flip = () => {
      showsBefore = !showsBefore;
      draw(page);
    };
    const turns = [
      h("span", { class: "dsx-muted" }, `Samples ${page.first}–${last - 1}`),
      turn("‹ Earlier", page.first - page.page_size, !page.first),
      turn("Later ›", last, last >= page.count),
    ];
    const hasPages = page.count > page.page_size;
    pager.hidden = !hasPages && !hasBefore;
    refill(pager, hasPages && turns, hasBefore && button("Before transforms", flip, { "aria-pressed": String(showsBefore), "data-focus": "before" }));
    fill(samples, page.rows.length > 0 && sampleList(page, controlsOf, showsBefore));
    previous.disabled = !page.has_previous;
  };
  link.watch("page", draw);
  link.watch("busy", (busy) => root.setAttribute("aria-busy", busy));
  link.watch("error", showError);
  return () => {
    audio.pause();
    link.close();
  };
}
