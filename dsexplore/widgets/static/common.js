// Helpers of every widget. Data only ever becomes text nodes and attributes, never markup.

/** An element. `on…` properties are listeners; children that are null or false are left out. */
function h(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter((child) => child !== false && child != null));
  return node;
}

/** Fills a node again, and gives the focus back to the control with the same `data-focus`. */
function refill(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement.dataset.focus;
  fill(node, ...children);
  if (focused) focusOn(node, focused);
}

function focusOn(node, name) {
  node.querySelector(`[data-focus="${CSS.escape(name)}"]`)?.focus({ preventScroll: true });
}

function button(label, onclick, properties = {}) {
  return h("button", { type: "button", class: "dsx-button", onclick, ...properties }, label);
}

/** A table row that is chosen by a click, Enter or Space, and left by the arrow keys. */
function choosableRow(index, choose, cells) {
  const onkeydown = (event) => {
    if (event.target !== event.currentTarget) return;
    if (event.key === "Enter" || event.key === " ") choose();
    else if (event.key === "ArrowDown") event.target.nextElementSibling?.focus();
    else if (event.key === "ArrowUp") event.target.previousElementSibling?.focus();
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  return h("tr", { tabindex: 0, class: "dsx-choosable", "data-focus": `row-${index}`, onclick: choose, onkeydown }, cells);
}

/** For a line of buttons: the arrow keys go to the neighbours. */
function stepSideways({ key, target }) {
  const way = { ArrowLeft: "previous", ArrowUp: "previous", ArrowRight: "next", ArrowDown: "next" }[key];
  let other = way && target[`${way}ElementSibling`];
  while (other?.disabled) other = other[`${way}ElementSibling`];
  other?.focus();
}

function markChosen(body, index) {
  [...(body?.children ?? [])].forEach((row, at) => row.setAttribute("aria-selected", at === index));
}

/** One view's link to the kernel. `close` drops its listeners. */
function connect(model) {
  const waiting = new Map();
  const listeners = [];
  const listen = (event, listener) => {
    model.on(event, listener);
    listeners.push([event, listener]);
  };
  listen("msg:custom", (message, buffers) => {
    const request = waiting.get(message.id);
    waiting.delete(message.id);
    if (message.error) request?.reject(new Error(message.error));
    else request?.resolve({ value: message.value, buffers });
  });
  return {
    act: (action, ...parameters) => model.send({ action, arguments: parameters }),
    ask: (action, ...parameters) =>
      new Promise((resolve, reject) => {
        const id = Math.random().toString(36).slice(2); // every view of the model hears every answer
        waiting.set(id, { resolve, reject });
        model.send({ action, arguments: parameters, id });
        if (model.isGone()) reject(new Error("The kernel has ended."));
      }),
    /** Calls `draw` now, and at each change of the trait. */
    watch(trait, draw) {
      listen(`change:${trait}`, () => draw(model.get(trait)));
      draw(model.get(trait));
    },
    close: () => listeners.forEach(([event, listener]) => model.off(event, listener)),
  };
}

/** One thing sounds at a time, in all widgets of the page. `stop` is called when another begins. */
function takeSound(stop) {
  const last = window.dsexploreSound;
  window.dsexploreSound = stop;
  if (last !== stop) last?.();
}

function frame(name, ...children) {
  return h("div", { class: `dsx dsx-widget dsx-${name} tex2jax_ignore mathjax_ignore` }, ...children);
}

function problem(text) {
  return h("div", { class: "dsx-finding dsx-error", role: "alert" }, text);
}
