// The form of a recipe. The server checks it as it is typed, by a dry run.

if ($("#recipe")) {
  const form = $("#recipe");
  const fields = $$("[data-field]", form);
  /** A field is not blamed before someone has been to it. */
  const visited = new Set();
  let once = onceOnly();

  const request = () => {
    const job = { recipe: form.dataset.recipe, params: {} };
    for (const field of fields.filter(({ value }) => value !== "")) {
      const [, name] = field.dataset.field.match(/^params\.(.*)/) ?? [];
      const value = field.type === "checkbox" ? field.checked : field.type === "number" ? +field.value : field.value;
      if (name) job.params[name] = value;
      else job[field.dataset.field] = value;
    }
    return JSON.stringify(job);
  };

  /** Gives the route to submit it to, if it can be. */
  const check = async () => {
    const asked = request();
    const { command, sweep, warnings = [], errors } = await call("/submit/preview", asked);
    if (asked !== request()) return null;
    for (const field of fields) {
      const problem = visited.has(field) ? errors[field.dataset.field] : undefined;
      $(".error", field.parentElement).textContent = problem ?? "";
      field.ariaInvalid = problem ? "true" : null;
    }
    const others = Object.entries(errors).filter(([key]) => !fields.some(({ dataset }) => dataset.field === key));
    $("#problems").textContent = others.map(([key, problem]) => `${key}: ${problem}`).join("\n");
    if (sweep) warnings.push({ summary: `the first of ${sweep}` });
    const lacking = Object.keys(errors).map((key) => key.replace("params.", ""));
    $("#preview").textContent = command
      ? [...warnings.map(({ summary }) => `# ${summary}`), command].join("\n")
      : `# It still needs: ${lacking.join(", ")}`;
    $("#preview").classList.toggle("dim", !command);
    return command && (sweep ? "/v1/sweeps" : "/v1/jobs");
  };
  const checkSoon = throttled(check, 150);

  form.addEventListener("input", ({ target }) => {
    once = onceOnly();
    if (target.dataset.field === "preset") {
      // What the last preset has set goes back to its default, and what was typed stays.
      const values = JSON.parse(target.selectedOptions[0].dataset.params ?? "{}");
      for (const field of fields.filter(({ dataset }) => dataset.field.startsWith("params."))) {
        const value = values[field.dataset.field.slice("params.".length)];
        if (value === undefined && !field.isPreset) continue;
        field.isPreset = value !== undefined;
        if (field.type === "checkbox") field.checked = value ?? field.defaultChecked;
        else field.value = value ?? field.defaultValue ?? $("[selected]", field)?.value ?? "";
      }
    }
    target.isPreset = false;
    checkSoon();
  });
  form.addEventListener("focusout", ({ target }) => (visited.add(target), checkSoon()));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    fields.forEach((field) => visited.add(field));
    try {
      const route = await check();
      if (!route) return $("[aria-invalid]", form)?.focus();
      const { id, items } = await call(route, request(), once);
      location.assign(items ? `/sweeps/${items[0].id}` : `/jobs/${id}`);
    } catch (error) {
      $("#problems").textContent = error.message;
    }
  });
  checkSoon();
}
