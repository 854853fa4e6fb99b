// Token ids, as widgets/tokens.py sends them: runs of one mark, each as numbers and perhaps as text.

const TOKEN_MARKS = { padding: "Padding", ignored: "Ignored by the loss: its label is -100", unknown: "Not in the tokenizer's vocabulary" };

function tokenRun(run, asNumbers) {
  if (run.mark === "gap") return h("span", { class: "dsx-muted dsx-token-gap" }, ` … ${run.count.toLocaleString("en")} more … `);
  const isText = !asNumbers && run.text != null;
  const kind = `dsx-token-${run.mark || "plain"}${isText ? "" : " dsx-token-numbers"}`;
  return h("span", { class: kind, title: TOKEN_MARKS[run.mark] }, isText ? (run.short ?? run.text) : `${run.numbers} `);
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

/** What Copy gives: the text, or a list of the ids. */
function tokenText(view, asNumbers) {
  if (!asNumbers && view.runs.some((run) => run.text != null)) return view.runs.map((run) => run.text ?? ` ${run.numbers} `).join("");
  const words = view.runs.flatMap((run) => run.numbers.split(" ")).map((word) => word.split("×"));
  return `[${words.flatMap(([id, count]) => Array(Number(count ?? 1)).fill(id)).join(", ")}]`;
}
