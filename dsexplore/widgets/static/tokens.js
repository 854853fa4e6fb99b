// Token ids, as widgets/tokens.py sends them: runs of one mark, each as numbers and perhaps as text.

const TOKEN_MARKS = { padding: "Padding", ignored: "Ignored by the loss: its label is -100", unknown: "Not in the tokenizer's vocabulary" };

function tokenRun(run, asNumbers) {
  if (run.mark === "gap") return h("span", { class: "dsx-muted dsx-token-gap" }, ` … ${run.count.toLocaleString("en")} more … `);
  const isText = !asNumbers && run.text != null;
  const kind = `dsx-token-${run.mark || "plain"}${isText ? "" : " dsx-token-numbers"}`;
  return h("span", { class: kind, title: TOKEN_MARKS[run.mark] }, isText ? run.text : `${run.numbers} `);
}

/** The runs of a view, under a line that counts each mark in that mark's own look. */
function tokenView(view, asNumbers = false) {
  const facts = view.facts.map(([mark, text]) => h("span", { class: `dsx-token-${mark || "plain"}`, title: TOKEN_MARKS[mark] }, text));
  return h(
    "div",
    { class: "dsx-tokens" },
    h("div", { class: "dsx-type dsx-token-facts" }, facts),
    h("div", { class: "dsx-token-runs" }, view.runs.map((run) => tokenRun(run, asNumbers))),
  );
}

/** A whole value, from its first stretch on. `fetchStretch(first)` resolves to a further one. */
function tokenReader(view, fetchStretch) {
  const [node, failure] = [h("div"), h("div")];
  let asNumbers = false;
  const readOn = async () => {
    const further = await fetchStretch(view.next);
    view = { ...further, runs: [...view.runs, ...further.runs] };
  };
  const attempt = (task) => async () => {
    try {
      await task();
      draw();
    } catch (error) {
      fill(failure, problem(error.message));
    }
  };
  const copy = async () => {
    while (view.next != null) await readOn();
    const isText = !asNumbers && view.runs.some((run) => run.text != null);
    const ids = view.runs.flatMap((run) => run.numbers.split(" ")).flatMap((word) => Array(Number(word.split("×")[1] ?? 1)).fill(word.split("×")[0]));
    await navigator.clipboard.writeText(isText ? view.runs.map((run) => run.text ?? ` ${run.numbers} `).join("") : `[${ids.join(", ")}]`);
  };
  function draw() {
    const hasText = view.runs.some((run) => run.text != null);
    const scrolled = node.querySelector(".dsx-token-runs")?.scrollTop ?? 0;
    const controls = [
      hasText && button("As numbers", attempt(() => (asNumbers = !asNumbers)), { "aria-pressed": String(asNumbers), "data-focus": "numbers" }),
      view.next != null && button("Read on", attempt(readOn), { "data-focus": "more" }),
      button("Copy", attempt(copy), { "data-focus": "copy" }),
    ];
    refill(node, tokenView(view, asNumbers), h("div", { class: "dsx-toolbar" }, controls), fill(failure));
    node.querySelector(".dsx-token-runs").scrollTop = scrolled;
  }
  node.className = "dsx-token-reader";
  draw();
  return node;
}
