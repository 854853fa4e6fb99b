// What every view does around its own `render`: it stands in for the static form, says when the kernel is busy or
// gone, shares the keyboard with Jupyter, and tells the kernel when nothing shows the widget any more.

const RECEIPT_MS = 1000; // a click that waits longer gets a notice
const GRACE_MS = 5000; // a cell that is moved, or deleted and put back, gets a new view meanwhile
const KERNEL_GONE = "The kernel that ran this cell has ended. Run the cell again.";
let liveViews = 0; // of this model, on this page

/** Jupyter would take keys such as "d d" as its own. It gets Ctrl+S and the like, but not the keys that edit text. */
function shareKeys(el, signal) {
  const onkeydown = (event) => {
    const path = event.composedPath();
    if (!path.includes(el)) return;
    const isJupyters = (event.ctrlKey || event.metaKey) && !event.altKey && /^[^acvxyz]$/i.test(event.key);
    path[0].toggleAttribute("data-lm-suppress-shortcuts", !isJupyters);
  };
  window.addEventListener("keydown", onkeydown, { capture: true, signal });
}

/** Only JupyterLab and Notebook show a widget their kernel. */
function whyWaiting(kernel) {
  if (!kernel) return "The kernel has not answered. Either it is busy, or it has ended and the cell has to run again.";
  if (kernel.connectionStatus !== "connected") return "Waiting for the connection to the kernel.";
  return "The kernel is busy. Your click takes effect when it is free.";
}

/** `model` sends as the real one does, and `report` hears "waiting", "gone" or "" with a sentence. */
function watchKernel(real, el, signal, report) {
  const kernel = real.widget_manager?.kernel;
  let [isGone, isTouched, timer] = [false, false, null];
  const settle = () => {
    clearTimeout(timer);
    timer = null;
    if (!isGone) report("", "");
  };
  const end = () => {
    isGone = true;
    settle();
    report("gone", KERNEL_GONE);
  };
  const guarded = (send) => {
    try {
      if (!isGone) send();
    } catch {
      end();
    }
  };
  const send = (message) => {
    // What a view asks for by itself, as while Run All goes on, needs no notice.
    const receipt = isTouched && timer == null;
    if (receipt) timer = setTimeout(() => isGone || report("waiting", whyWaiting(kernel)), RECEIPT_MS);
    guarded(() => real.send(receipt ? { ...message, receipt } : message));
  };
  const onMessage = (message) => message.receipt && settle();
  const slots = [
    [kernel?.statusChanged, (_, status) => /restarting|dead/.test(status) && end()],
    [kernel?.disposed, end],
    // A receipt is lost with the connection.
    [kernel?.connectionStatusChanged, (_, status) => status === "connected" && timer != null && send({ receipt: true })],
  ];
  slots.forEach(([event, slot]) => event?.connect(slot));
  real.on("msg:custom", onMessage);
  for (const name of ["pointerdown", "keydown"]) el.addEventListener(name, () => (isTouched = true), { capture: true, signal });
  signal.addEventListener("abort", () => {
    settle();
    slots.forEach(([event, slot]) => event?.disconnect(slot));
    real.off("msg:custom", onMessage);
  });
  // A model from a page of nbconvert, from saved widget state or from before a restart has no live comm.
  Promise.resolve(real.widget_manager?.get_model?.(real.get("_identity"))).then((whole) => whole?.comm_live === false && end(), () => {});
  const passed = ["get", "set", "on", "off"].map((name) => [name, (...parameters) => real[name](...parameters)]);
  return { ...Object.fromEntries(passed), send, save_changes: () => guarded(() => real.save_changes()), isGone: () => isGone };
}

function renderLive({ model: real, el }) {
  const life = new AbortController();
  const notice = h("div", { class: "dsx-finding dsx-warning dsx-kernel", "aria-live": "polite", hidden: true });
  const model = watchKernel(real, el, life.signal, (state, text) => {
    notice.textContent = text;
    notice.hidden = !state;
    for (const name of ["waiting", "gone"]) notice.parentElement?.classList.toggle(`dsx-${name}`, state === name);
  });
  shareKeys(el, life.signal);
  const close = render({ model, el });
  const still = `.${CSS.escape(`dsx-saved-${real.get("_identity")}`)}`;
  el.querySelector(".dsx-widget").prepend(notice);
  el.append(h("style", {}, `${still}, .jp-OutputArea-child:has(> * > ${still}) { display: none; }`));
  liveViews += 1;
  model.send({ is_shown: true });
  return () => {
    close();
    life.abort();
    liveViews -= 1;
    // A notebook that is closed takes its link to the kernel along, and its widgets stay. Other hosts drop views at will.
    const kernel = real.widget_manager?.kernel;
    const isLost = () => kernel && !kernel.isDisposed && !real.widget_manager.isDisposed && !liveViews && !document.querySelector(still);
    setTimeout(() => isLost() && model.send({ is_shown: false }), GRACE_MS);
  };
}

export default { render: renderLive };
