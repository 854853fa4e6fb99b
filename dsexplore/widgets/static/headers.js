// The summary in each column's header. Every bar is a button that filters the rows, but for that of the rarer classes, which lists them.

function chart(key, { title, ends, bars, lists_classes }, link) {
  const most = Math.max(...bars.map((bar) => bar.count));
  const first = bars.find((bar) => bar.count);
  const buttons = bars.map((bar) => {
    const text = `${title} ${bar.label}: ${bar.count.toLocaleString("en")} sampled (${bar.share})`;
    const content = ends ? [] : [h("span", { class: "dsx-cell" }, bar.label), h("span", {}, bar.share)];
    const opens = lists_classes && bar === bars.at(-1);
    return button(content, () => (opens ? link.act("list_classes", key) : link.act("show_bar", key, bar.index)), {
      class: false,
      style: `--dsx-share:${bar.count && Math.max(ends ? 6 : 2, (100 * bar.count) / most)}%`, // one row still shows
      title: opens ? `${text}. Click to list them.` : text,
      disabled: !bar.count,
      tabindex: bar === first ? 0 : -1,
      onkeydown: stepSideways,
      "data-focus": `bar-${key}-${bar.index}`,
    });
  });
  const axis = ends && h("div", { class: "dsx-ends" }, ends.map((text) => h("span", {}, text)));
  return h("div", { class: "dsx-chart" }, title, h("div", { class: ends ? "dsx-bins" : "dsx-tops" }, buttons), axis);
}

function fillHeaders(within, headers, link) {
  for (const cell of within.querySelectorAll("th[data-key]")) {
    const { key, type } = cell.dataset;
    const summary = headers.columns && Object.hasOwn(headers.columns, key) ? headers.columns[key] : null;
    const fault = (bar) => button(`${bar.share} ${bar.label}`, () => link.act("show_bar", key, bar.index), { class: "dsx-link", "data-focus": `bar-${key}-${bar.index}` });
    refill(
      cell.querySelector(".dsx-header"),
      h("div", { class: "dsx-type" }, summary ? `${summary.type} · ${summary.size} a row` : type),
      summary?.faults.map(fault),
      summary && h("div", { class: "dsx-charts" }, summary.charts.map((each) => chart(key, each, link))),
      summary?.has_classes && button("All classes", () => link.act("list_classes", key), { class: "dsx-link dsx-all-classes", "data-focus": `classes-${key}` }),
    );
  }
}
