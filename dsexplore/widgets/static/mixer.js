// The player's controls. Its state lives in the model's traits, so Python sees and sets the same things.

const LEAST_LOOP_SECONDS = 0.05;
const LEAST_ZOOM_SECONDS = 0.02;
const KEYS = "Space plays · ← → seek · drag, or I and O, to loop · + and − zoom";
// An answer is lost when the connection drops, so what stays unanswered is asked again. A spectrogram is slow anyway.
const PATIENCE_SECONDS = { window: 5, waveforms: 10, spectrogram: 60 };
const engines = new Set(); // of this model's views

/** Shows the model's song in `host`, and the next one whenever that changes. Returns the clean-up. */
function mountPlayer(model, host) {
  const link = connect(model);
  let close = null;
  link.watch("stems", (song) => {
    close?.();
    host.hidden = !song.names;
    fill(host);
    close = song.names ? mixer(model, song, host) : null;
  });
  return () => {
    close?.();
    link.close();
  };
}

function mixer(model, song, host) {
  const link = connect(model);
  const seconds = song.samples / song.rate;
  const set = (values) => {
    Object.entries(values).forEach(([name, value]) => model.set(name, value));
    model.save_changes();
  };
  const failure = h("div");
  const fail = (error) => fill(failure, problem(error.message));
  /** Asks again while `isWanted`, and takes whichever answer comes first. */
  const ask = (isWanted, action, ...parameters) => {
    let timer;
    return new Promise((resolve, reject) => {
      const send = () => link.ask(action, ...parameters).then(resolve, reject);
      timer = setInterval(() => (engine.closed ? clearInterval(timer) : isWanted() && send()), 1000 * PATIENCE_SECONDS[action]);
      send();
    }).finally(() => clearInterval(timer));
  };
  const engine = new Engine(song, (index) => ask(() => engine.run, "window", index), {
    onEnd: () => pause(),
    onError: (error) => {
      pause();
      fail(error);
    },
  });
  engines.add(engine);
  // After a reload the kernel still has it as playing.
  if (model.get("playing") && ![...engines].some((each) => each.run)) set({ playing: false });
  const here = () => engine.position / song.rate;
  const view = () => (model.get("zoom").length === 2 ? model.get("zoom") : [0, seconds]);
  const share = (time) => (time - view()[0]) / (view()[1] - view()[0]);

  // Only the view that was clicked sounds, where one widget shows twice or a page was reloaded.
  function play() {
    fill(failure);
    takeSound(stop);
    engine.play();
    set({ playing: true });
    animate();
  }
  function pause() {
    engine.pause();
    set({ playing: false, position: here() });
    showPosition();
  }
  const stop = () => engine.run && pause();
  const toggle = () => (engine.run ? pause() : play());
  function seek(time) {
    engine.seek(time * song.rate);
    set({ position: engine.rest / song.rate });
    follow();
    showPosition();
  }
  function setLoop(one, other) {
    const [start, end] = [Math.max(0, Math.min(one, other)), Math.min(seconds, Math.max(one, other))];
    if (end - start >= LEAST_LOOP_SECONDS) set({ loop: [start, end] });
  }
  function zoomTo(start, span) {
    span = Math.max(LEAST_ZOOM_SECONDS, span);
    start = Math.max(0, Math.min(seconds - span, start));
    set({ zoom: span < seconds ? [start, start + span] : [] });
  }
  /** Turns the view to the playhead, if that is outside it. */
  function follow() {
    if (share(here()) < -1e-9 || share(here()) > 1) zoomTo(here(), view()[1] - view()[0]);
  }
  function zoomBy(factor, anchor = here()) {
    const [start, end] = view();
    const at = share(anchor) >= 0 && share(anchor) <= 1 ? share(anchor) : 0.5;
    zoomTo(start + at * (end - start) * (1 - factor), (end - start) * factor);
  }
  const flip = (trait, name) => {
    const names = model.get(trait);
    set({ [trait]: names.includes(name) ? names.filter((each) => each !== name) : [...names, name] });
  };

  const lanes = song.names.map((name, stem) => {
    const small = (label, title, onclick) => button(label, onclick, { class: "dsx-button dsx-switch", title, "aria-label": `${title} ${name}` });
    const setGain = (value) => set({ gain: { ...model.get("gain"), [name]: Number(value) } });
    const lane = {
      name,
      colour: STEM_COLOURS[song.names.length === 1 ? 4 : stem % STEM_COLOURS.length],
      mute: small("M", "Mute", () => flip("mute", name)),
      solo: small("S", "Solo", () => flip("solo", name)),
      spectral: small("≋", "Spectrogram of", () => toggleSpectrogram(lane)),
      gain: h("input", { type: "range", min: -36, max: 12, "aria-label": `Gain of ${name}`, oninput: (event) => setGain(event.target.value), ondblclick: () => setGain(0) }),
      gainText: h("span", { class: "dsx-small dsx-muted dsx-gain" }),
      level: h("div", { class: "dsx-small dsx-muted" }),
      canvas: h("canvas"),
      spectrogram: h("div", { class: "dsx-spectrogram", hidden: true }),
    };
    const head = h(
      "div",
      { class: "dsx-lane-head" },
      h("div", { class: "dsx-line" }, h("b", { class: "dsx-cell", title: name }, name), lane.mute, lane.solo, lane.spectral),
      h("div", { class: "dsx-line" }, lane.gain, lane.gainText),
      lane.level,
    );
    lane.node = h("div", { class: "dsx-lane" }, head, h("div", { class: "dsx-lane-body" }, lane.canvas, lane.spectrogram));
    return lane;
  });

  /** Runs `task` for the newest view only, and never two at once. */
  const newest = (task) => {
    let [running, again] = [false, false];
    const run = async () => {
      if (running) return (again = true);
      [running, again] = [true, false];
      await task(String(view())).catch(fail);
      running = false;
      if (again) run();
    };
    return run;
  };
  const refine = newest(async (asked) => {
    if (!model.get("zoom").length) return;
    const { buffers } = await ask(() => true, "waveforms", ...view(), Math.ceil(surface.clientWidth * devicePixelRatio) || 900);
    const all = new Float32Array(buffers[0].buffer.slice(buffers[0].byteOffset, buffers[0].byteOffset + buffers[0].byteLength));
    const each = all.length / lanes.length;
    if (asked !== String(view())) return;
    lanes.forEach((lane, stem) => drawWaveform(lane.canvas, all.subarray(stem * each, (stem + 1) * each), model.get("overview").top ?? 1, 0, 1, lane.colour));
  });
  const drawSpectrograms = newest(async (asked) => {
    for (const lane of lanes.filter((each) => !each.spectrogram.hidden && each.shown !== asked)) {
      lane.shown = null;
      fill(lane.spectrogram, h("span", { class: "dsx-pending" }, "Computing the spectrogram. The first can take half a minute."));
      const { value } = await ask(() => !lane.spectrogram.hidden, "spectrogram", lane.name, ...view()).catch((error) => {
        fill(lane.spectrogram, h("span", { class: "dsx-pending" }, "No spectrogram. See the error above."));
        throw error;
      });
      if (asked !== String(view())) return;
      const ticks = value.ticks.map(([hertz, height]) => h("span", { style: `bottom:${100 * height}%` }, hertz < 1000 ? `${hertz} Hz` : `${hertz / 1000} kHz`));
      fill(lane.spectrogram, h("img", { src: value.image, alt: `Mel spectrogram of ${lane.name}` }), ticks);
      lane.shown = asked;
    }
  });
  function toggleSpectrogram(lane) {
    lane.spectrogram.hidden = !lane.spectrogram.hidden;
    lane.spectral.setAttribute("aria-pressed", !lane.spectrogram.hidden);
    drawSpectrograms();
  }

  const timeAt = (event) => {
    const box = surface.getBoundingClientRect();
    return view()[0] + (view()[1] - view()[0]) * Math.max(0, Math.min(1, (event.clientX - box.left) / box.width));
  };
  let press = null;
  const dragged = (event) => press && Math.abs(event.clientX - press.x) > 4;
  const playhead = h("div", { class: "dsx-playhead" });
  const region = h("div", { class: "dsx-region" });
  const surface = h(
    "div",
    {
      class: "dsx-surface",
      tabindex: 0,
      role: "slider",
      "aria-label": "Position",
      "aria-valuemin": 0,
      "aria-valuemax": seconds,
      onpointerdown: (event) => {
        if (event.button) return;
        press = { x: event.clientX, time: timeAt(event) };
        surface.setPointerCapture(event.pointerId);
      },
      onpointermove: (event) => dragged(event) && showRegion([press.time, timeAt(event)].sort((a, b) => a - b)),
      onpointerup: (event) => {
        if (dragged(event)) setLoop(press.time, timeAt(event));
        else if (press) seek(press.time);
        press = null;
        showRegion(model.get("loop"));
      },
      onwheel: (event) => {
        const span = view()[1] - view()[0];
        if (event.ctrlKey) zoomBy(event.deltaY > 0 ? 1.25 : 0.8, timeAt(event));
        else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) zoomTo(view()[0] + (span * event.deltaX) / surface.clientWidth, span);
        else return;
        event.preventDefault();
      },
      onkeydown: (event) => {
        const step = (view()[1] - view()[0]) / 20;
        const [start = 0, end = seconds] = model.get("loop");
        const action = {
          " ": toggle,
          ArrowLeft: () => seek(here() - step),
          ArrowRight: () => seek(here() + step),
          Home: () => seek(0),
          i: () => setLoop(here(), end > here() ? end : seconds),
          o: () => setLoop(start < here() ? start : 0, here()),
          "+": () => zoomBy(0.5),
          "=": () => zoomBy(0.5),
          "-": () => zoomBy(2),
        }[event.key];
        if (!action || event.ctrlKey || event.metaKey) return;
        event.preventDefault();
        event.stopPropagation();
        action();
      },
    },
    region,
    playhead,
  );
  const ruler = h("div", { class: "dsx-ruler dsx-small dsx-muted" });
  const playButton = button("Play", toggle, { class: "dsx-button dsx-primary dsx-transport" });
  const time = h("span", { class: "dsx-time" });
  const unloop = button("Clear loop", () => set({ loop: [] }));
  const fit = button("Fit", () => set({ zoom: [] }), { title: "Show the whole song" });
  const zoomButtons = [["−", "Zoom out", 2], ["+", "Zoom in", 0.5]].map(([sign, title, factor]) => button(sign, () => zoomBy(factor), { title, "aria-label": title }));
  const notes = h("div");
  fill(
    host,
    h("div", {}, h("b", { class: "dsx-title" }, song.title), h("span", { class: "dsx-muted" }, song.description)),
    h("div", { class: "dsx-toolbar" }, playButton, time, h("span", { class: "dsx-push" }), unloop, zoomButtons, fit),
    failure,
    h("div", { class: "dsx-lanes" }, ruler, lanes.map((lane) => lane.node), surface),
    h("div", { class: "dsx-small dsx-muted" }, KEYS),
    notes,
  );

  function showRegion(loop) {
    region.hidden = loop.length < 2;
    Object.assign(region.style, { left: `${100 * share(loop[0])}%`, right: `${100 * (1 - share(loop[1]))}%` });
  }
  function showPosition() {
    playhead.style.left = `${100 * share(here())}%`;
    time.textContent = `${clock(here(), 1)} / ${clock(seconds, 1)}${engine.waiting && engine.run.position != null ? " · waiting for the kernel" : ""}`;
    surface.setAttribute("aria-valuenow", here().toFixed(2));
    const label = engine.run ? "Pause" : "Play";
    if (playButton.textContent !== label) playButton.textContent = label;
  }
  let animation = 0;
  let watched = null; // the view that had the playhead in it a frame ago
  function animate() {
    cancelAnimationFrame(animation);
    const span = view()[1] - view()[0];
    // The view turns a page as the playhead leaves it either way, unless pages would fly by or the user has moved it.
    if (engine.run && span >= 1 && watched === String(view())) follow();
    watched = share(here()) >= -1e-9 && share(here()) <= 1 ? String(view()) : null;
    showPosition();
    if (engine.run) animation = requestAnimationFrame(animate);
  }
  function draw() {
    const [start, end] = view();
    lanes.forEach((lane, stem) => drawWaveform(lane.canvas, model.get("overview").waveforms?.[stem] ?? [], 127, start / seconds, end / seconds, lane.colour));
    fill(ruler, rulerMarks(start, end, surface.clientWidth || 600));
    fit.disabled = !model.get("zoom").length;
    showRegion(model.get("loop"));
    showPosition();
    refine();
    drawSpectrograms();
  }
  function mix() {
    const [mute, solo, gain] = ["mute", "solo", "gain"].map((trait) => model.get(trait));
    const gains = lanes.map((lane) => {
      const audible = solo.length ? solo.includes(lane.name) : !mute.includes(lane.name);
      const decibels = Object.hasOwn(gain, lane.name) ? gain[lane.name] : 0;
      lane.mute.setAttribute("aria-pressed", mute.includes(lane.name));
      lane.solo.setAttribute("aria-pressed", solo.includes(lane.name));
      lane.node.classList.toggle("dsx-silenced", !audible);
      lane.gain.value = decibels;
      lane.gainText.textContent = `${decibels > 0 ? "+" : ""}${decibels} dB`;
      return audible ? 10 ** (decibels / 20) : 0;
    });
    engine.setGains(gains);
  }

  let isMounted = false;
  ["mute", "solo", "gain"].forEach((trait) => link.watch(trait, mix));
  link.watch("zoom", draw);
  link.watch("position", (position) => {
    if (Math.abs(position * song.rate - engine.rest) > 1) {
      engine.seek(position * song.rate);
      if (isMounted) follow();
    }
    showPosition();
  });
  link.watch("returns", () => isMounted && seek(model.get("position")));
  link.watch("loop", (loop) => {
    const [start, end] = loop.map((each) => Math.max(0, Math.min(song.samples, Math.round(each * song.rate))));
    engine.setLoop(end - start >= (LEAST_LOOP_SECONDS / 2) * song.rate ? [start, end] : null);
    unloop.disabled = !loop.length;
    showRegion(loop);
    showPosition();
  });
  link.watch("playing", (playing) => !playing && stop());
  link.watch("overview", ({ levels, progress = 0, notes: found = [] }) => {
    const decibels = (value) => String(value.toFixed(1)).replace("-", "−");
    lanes.forEach((lane, stem) => {
      const { peak_db: peak, rms_db: rms } = levels?.[stem] ?? {};
      lane.level.textContent = progress < 1 ? `measuring, ${Math.floor(100 * progress)}%` : peak == null ? "silent" : `peak ${decibels(peak)} · RMS ${decibels(rms)} dB`;
    });
    fill(notes, song.notes.map((note) => h("div", { class: "dsx-finding dsx-warning" }, note)), found.map((note) => h("div", { class: "dsx-finding" }, note)));
    draw();
  });
  const resizes = new ResizeObserver(draw);
  resizes.observe(ruler);
  isMounted = true;
  return () => {
    resizes.disconnect();
    cancelAnimationFrame(animation);
    engines.delete(engine);
    engine.close();
    link.close();
  };
}
