// The player as a widget of its own.

function render({ model, el }) {
  const link = connect(model);
  const [host, error] = [h("div", { class: "dsx-mixer" }), h("div")];
  el.append(frame("player", host, error));
  link.watch("error", (text) => fill(error, text ? problem(text) : null));
  const close = mountPlayer(model, host);
  return () => {
    close();
    link.close();
  };
}
