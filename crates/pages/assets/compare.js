// The overlaid curves of some jobs, and their table.

if ($("#overlay")) {
  const table = $("#contenders");
  /** The colour of each job that is drawn. It keeps it while others come and go. */
  const colours = new Map();
  let order = history.state;

  const sources = () => {
    const ticked = $$("input:checked", table);
    for (const box of colours.keys())
      if (!ticked.includes(box)) (colours.delete(box), box.style.removeProperty("accent-color"));
    const name = encodeURIComponent($("#metric-choice").value);
    return ticked.map((box, at) => {
      const taken = [...colours.values()];
      if (!colours.has(box))
        colours.set(box, [...Array(COLOURS).keys()].find((number) => !taken.includes(number)) ?? at);
      box.style.accentColor = `var(--series-${colours.get(box) % COLOURS})`;
      return {
        address: `/v1/jobs/${box.value}/metrics?name=${name}`,
        label: `#${box.value}`,
        colour: colours.get(box),
      };
    });
  };
  const chart = new Chart($("#overlay"), sources, 320);

  /** Numbers by their size and before text, and last what has no value. */
  const sort = () => {
    if (!order) return;
    const value = (row) => row.cells[order.column].dataset.value ?? row.cells[order.column].textContent;
    const rank = (text) => (["–", "NaN"].includes(text) ? 2 : +Number.isNaN(+text));
    const compare = (a, b) => rank(a) - rank(b) || order.sign * (rank(a) ? a.localeCompare(b) : a - b);
    const rows = $$("tbody tr", table).sort((a, b) => compare(value(a), value(b)));
    $("tbody", table).append(...rows);
    $$("th", table).forEach(
      (th, at) => (th.ariaSort = at === order.column ? (order.sign > 0 ? "ascending" : "descending") : null),
    );
  };

  table.addEventListener("click", ({ target }) => {
    const column = target.closest("th button")?.parentElement.cellIndex;
    if (column === undefined) return;
    order = { column, sign: order?.column === column ? -order.sign : 1 };
    history.replaceState(order, "");
    sort();
  });
  sort();
  table.addEventListener("change", chart.load);
  $("select[name=by]").addEventListener("change", ({ target }) => target.form.requestSubmit());
  $("#metric-choice").addEventListener("change", chart.load);
  document.addEventListener("refreshed", () => (sort(), chart.load()));
}
