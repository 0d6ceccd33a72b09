// A job's log: its latest lines, those before them on request, and a search that the server does.

if ($("#log")) {
  const MAX_PIECES = 2000;
  const MAX_CHARACTERS = 1e6;
  const AFTER_A_HIT = 20000;
  const [view, form] = [$(".log"), $("#log form")];
  const [earlier, done, live, note] = view.children;
  const { find, attempt, follow } = form.elements;
  /** The answer that it began with, and how far it has come. Null until the first. */
  let place = null;
  let generation = 0;

  const lines = (query) => {
    const given = Object.entries({ attempt: attempt.value, find: find.value, ...query }).filter(
      ([, value]) => value !== "",
    );
    return call(`/v1/jobs/${$("#job").dataset.job}/log/lines?${new URLSearchParams(given)}`);
  };

  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

  /** A link to its place in the log, with what was searched for marked. */
  const hit = (line, end) => {
    const link = element("a", { className: "hit", href: "#log", end });
    const parts = line.split(new RegExp(`(${find.value.replace(/[^\w\s]/g, "\\$&")})`, "i"));
    link.append(...parts.map((part, at) => (at % 2 ? element("mark", { textContent: part }) : part)));
    return link;
  };

  const piece = ({ start, lines, ends }) => {
    const span = element("span", { start });
    span.append(...(ends.length ? lines.map((line, at) => hit(line, ends[at])) : lines.map((line) => `${line}\n`)));
    span.normalize();
    return span;
  };

  const settle = () => {
    earlier.hidden = !place.start;
    earlier.textContent = find.value ? "Search further back" : "Show earlier lines";
    note.hidden = Boolean(done.textContent || live.textContent);
    if (find.value) note.textContent = place.start ? "No line of the latest part has that." : "No line has that.";
    else note.textContent = place.complete ? "It printed nothing." : "It has printed nothing yet.";
  };

  const update = throttled(async () => {
    const isOver = place?.complete && (attempt.value || place.attempt >= +$("#job").dataset.attempt);
    if (document.hidden || (place && (find.value || isOver || place.isAside))) return;
    const [asked, goesOn] = [generation, place && !place.complete];
    const answer = await lines(goesOn ? { from: place.end, attempt: place.attempt } : {});
    if (asked !== generation) return;
    const isNext = goesOn && answer.start === place.end;
    if (!isNext) done.replaceChildren();
    if (answer.lines.length) done.append(piece(answer));
    live.textContent = answer.live.join("\n");
    while (
      follow.checked &&
      done.children.length > 1 &&
      (done.children.length > MAX_PIECES || done.textContent.length > MAX_CHARACTERS)
    ) {
      done.firstChild.remove();
      place.start = done.firstChild.start;
    }
    place = { ...answer, start: isNext ? place.start : answer.start };
    settle();
    if (follow.checked || !goesOn) view.scrollTop = view.scrollHeight;
  }, 250);

  earlier.addEventListener("click", async () => {
    const [asked, below] = [generation, view.scrollHeight - view.scrollTop];
    follow.checked = false;
    earlier.disabled = true;
    const answer = await lines({ before: place.start, attempt: place.attempt }).catch((error) => toast(error.message));
    earlier.disabled = false;
    if (!answer || asked !== generation) return;
    done.prepend(piece(answer));
    place.start = answer.start;
    settle();
    view.scrollTop = view.scrollHeight - below;
  });
  done.addEventListener("click", async (event) => {
    const end = event.target.closest(".hit")?.end;
    if (!end) return;
    event.preventDefault();
    [find.value, follow.checked, place.isAside] = ["", false, true];
    const [asked, queries] = [++generation, [{ before: end }, { from: end + 1, before: end + AFTER_A_HIT }]];
    const [before, after] = await Promise.all(queries.map((query) => lines({ ...query, attempt: place.attempt })));
    if (asked !== generation) return;
    const line = element("mark", { textContent: `${before.lines.pop()}\n` });
    // Its last line may be cut short.
    if (after.end === end + AFTER_A_HIT) after.lines.pop();
    done.replaceChildren(piece(before), line, ...(after.start === end + 1 ? [piece(after)] : []));
    place.start = before.start;
    settle();
    line.scrollIntoView({ block: "center" });
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target === follow && !place?.isAside) return follow.checked && (view.scrollTop = view.scrollHeight);
    [place, generation] = [null, generation + 1];
    update();
  });
  view.addEventListener("scroll", () => {
    follow.checked = !place?.isAside && view.scrollHeight - view.scrollTop - view.clientHeight < 40;
  });
  setInterval(update, 1000);
  update();
}
