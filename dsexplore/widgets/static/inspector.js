// One row in full, with its pictures and play buttons. The browser and the panel of a report share it.

function waveform(peaks) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
  const top = Math.max(0.01, ...peaks.flat().map(Math.abs));
  const points = (side, shift) => peaks.map((peak, x) => `${x},${-peak[side] / top + shift}`);
  path.setAttribute("d", `M${[...points(1, -0.01), ...points(0, 0.01).reverse()].join("L")}Z`);
  svg.setAttribute("viewBox", `0 -1.05 ${Math.max(1, peaks.length - 1)} 2.1`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("class", "dsx-waveform");
  return svg;
}

function picture(view, kind) {
  const onload = ({ target }) => target.classList.toggle("dsx-tiny", target.naturalWidth < 128 && kind === "dsx-full");
  return h("img", { class: kind, src: view.image, alt: view.text, title: view.text, onload });
}

/** Play buttons that share one audio element, so that only one clip sounds. */
function clips(link, report) {
  const audio = h("audio");
  let owner = null;
  const mark = (playing) => {
    owner?.setAttribute("aria-pressed", playing);
    if (owner) owner.textContent = playing ? "■" : "▶";
  };
  const stop = () => {
    audio.pause();
    URL.revokeObjectURL(audio.src);
    mark(false);
    owner = null;
  };
  audio.addEventListener("ended", stop);
  audio.addEventListener("timeupdate", () => owner?.parentElement?.style.setProperty("--dsx-played", audio.currentTime / audio.duration || 0));
  const toggle = async (event, position, column) => {
    event.stopPropagation();
    const pressed = event.currentTarget;
    const again = pressed === owner;
    stop();
    if (again) return;
    takeSound(stop);
    owner = pressed;
    mark(true);
    try {
      const { buffers } = await link.ask("clip", position, column);
      if (owner !== pressed) return;
      audio.src = URL.createObjectURL(new Blob([buffers[0]], { type: "audio/wav" }));
      await audio.play();
    } catch (error) {
      if (owner !== pressed) return;
      stop();
      report(`${column} cannot be played: ${error.message}`);
    }
  };
  const control = (position, column) =>
    button("▶", (event) => toggle(event, position, column), { class: "dsx-button dsx-play", "aria-label": `Play ${column}` });
  return { audio, stop, control };
}

function inspector(detail, link, player) {
  const value = (view) => {
    const fetchStretch = async (...where) => (await link.ask("read", view.key, ...where)).value;
    const isDescribed = /^(image|audio|array|binary)$/.test(view.kind);
    const content = view.content && valueReader(view.content, fetchStretch);
    const isFolded = content && (view.image || view.content.text.trimEnd().includes("\n"));
    return h(
      "div",
      { class: "dsx-value" },
      h("b", {}, view.name),
      isDescribed ? h("div", { class: "dsx-muted" }, view.text) : valueReader(view, fetchStretch),
      view.image && picture(view, "dsx-full"),
      view.plot && h("img", { class: "dsx-plot", src: view.plot, alt: view.text }),
      view.waveform && h("div", { class: "dsx-line dsx-clip" }, player.control(detail.position, view.name), waveform(view.waveform)),
      isFolded ? h("details", {}, h("summary", {}, "Numbers"), content) : content,
    );
  };
  const close = button("Close", () => link.act("inspect", null), { class: "dsx-button dsx-push" });
  const title = h("div", { class: "dsx-line" }, h("b", {}, detail.title), h("span", { class: "dsx-muted dsx-cell" }, detail.shard), close);
  return [title, ...detail.values.map(value)];
}
