// One value in full, as widgets/reading.py sends it in stretches: text, numbers, tokens or a conversation.

const SHORT_CHARACTERS = 40; // such a value needs no length and no buttons

/** A conversation in a cell: its first turns, a line each. */
function chatLines(view) {
  const line = (turn) => h("div", { class: "dsx-cell" }, h("b", { class: `dsx-role dsx-by-${turn.side}` }, turn.role), ` ${turn.text}`);
  return h("div", { class: "dsx-chat-lines" }, view.turns.map(line), view.rest ? h("div", { class: "dsx-type" }, view.rest) : null);
}

function chatTurns(view) {
  const fields = (text) => (text ? h("div", { class: "dsx-muted dsx-is-json" }, text) : null);
  const turn = ({ role, side, text, fields: others }) =>
    h(
      "div",
      { class: `dsx-turn dsx-by-${side}` },
      h("b", { class: "dsx-role" }, role),
      text.trim() || others ? h("div", {}, text) : h("div", { class: "dsx-is-null" }, "empty"),
      fields(others),
    );
  return h("div", { class: "dsx-text dsx-chat" }, fields(view.fields), view.turns.map(turn));
}

/** A view with the stretch that follows it. */
function joinStretches(view, further) {
  if (view.runs) return { ...further, runs: [...view.runs, ...further.runs] };
  if (!view.turns) return { ...further, text: view.text + further.text };
  const [last, [head, ...tail]] = [view.turns.at(-1), further.turns];
  const seam = head.role == null ? [{ ...last, text: last.text + head.text, fields: last.fields + head.fields }] : [last, head];
  return { ...further, turns: [...view.turns.slice(0, -1), ...seam, ...tail] };
}

/** `start` is the first stretch, and `fetchStretch(first, asStored)` resolves to any. */
function valueReader(start, fetchStretch) {
  const [node, toCopy] = [h("div", { class: "dsx-reader" }), h("div", { class: "dsx-text dsx-is-json" })];
  const isChat = start.kind === "chat";
  let [view, isSwitched, isWaiting] = [start, false, false]; // switched to numbers, or to JSON
  const readOn = async (shown) => joinStretches(shown, await fetchStretch(shown.next, isChat && !shown.turns));
  const toEnd = async (shown) => (shown.next == null ? shown : toEnd(await readOn(shown)));
  const more = async () => {
    view = await readOn(view);
  };
  const flip = async () => {
    if (isChat) view = isSwitched ? start : await fetchStretch(0, true);
    isSwitched = !isSwitched;
  };
  const copy = async () => {
    const whole = await toEnd(view.turns ? await fetchStretch(0, true) : view);
    const text = whole.runs ? tokenText(whole, isSwitched) : whole.text;
    try {
      await navigator.clipboard.writeText(text);
      return view.turns ? "Copied as JSON." : "Copied.";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      fill(toCopy, text);
      return "It is selected below: press Ctrl+C or ⌘C.";
    }
  };
  const control = (label, task, properties = {}) => {
    const attempt = async () => {
      if (isWaiting) return; // a second click would add the same stretch twice
      isWaiting = true;
      fill(toCopy);
      const outcome = await task().catch((error) => problem(error.message));
      isWaiting = false;
      draw(outcome);
      if (toCopy.firstChild) getSelection().selectAllChildren(toCopy);
    };
    return button(label, attempt, { class: "dsx-link", "data-focus": label, ...properties });
  };
  const body = () => node.querySelector(".dsx-token-runs, .dsx-text");
  function draw(outcome) {
    const scrolled = body()?.scrollTop ?? 0;
    const content = view.runs ? tokenView(view, isSwitched) : view.turns ? chatTurns(view) : h("div", { class: `dsx-text dsx-is-${view.kind}` }, view.text);
    const [there, back] = isChat ? ["As JSON", "As turns"] : ["As numbers", "As text"];
    const controls = [
      view.runs ? content.firstChild : h("span", { class: "dsx-muted" }, view.turns ? view.text : view.extent), // its counts
      (isChat || view.runs?.some((run) => run.text != null)) && control(isSwitched ? back : there, flip, { "data-focus": "form" }),
      control("Copy", copy),
      h("span", { class: "dsx-muted", "aria-live": "polite" }, outcome),
    ];
    const isLong = isChat || view.runs || (view.extent && view.text.length > SHORT_CHARACTERS);
    refill(node, isLong ? h("div", { class: "dsx-line dsx-small dsx-reader-controls" }, controls) : null, content, toCopy.firstChild && toCopy);
    if (view.next != null) body().append(control("… Read on", more));
    body().scrollTop = scrolled;
  }
  draw();
  return node;
}
