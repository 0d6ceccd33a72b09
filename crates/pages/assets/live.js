// Keeps a page up to date, and gives its buttons their effect.
"use strict";

const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

/** Throws with the API's own words. */
async function call(address, body, headers = {}) {
  const response = await fetch(address, body === undefined ? {} : { method: "POST", body, headers });
  const answer = await response.json();
  if (answer.error) throw new Error(answer.error.summary);
  return answer;
}

const onceOnly = () => ({ "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") });

/** Gives a function that runs `work` soon, never twice at once, and then rests for longer than that took. */
function throttled(work, rest) {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    for (isRunning = true; isWanted;) {
      isWanted = false;
      const began = performance.now();
      // The notice of a lost connection says all that there is to say.
      await work().catch(() => {});
      await sleep(Math.max(rest, 3 * (performance.now() - began)));
    }
    isRunning = false;
  };
}

/** Makes `node` like `model`, and keeps the nodes that it can, with their focus, selection and ticks. */
function morph(node, model) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== model.data) node.data = model.data;
  } else if (!("own" in node.dataset) && node.tagName !== "INPUT") {
    for (const { name } of [...node.attributes])
      if (!model.hasAttribute(name) && name !== "open") node.removeAttribute(name);
    for (const { name, value } of model.attributes)
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    morphChildren(node, model);
  }
}

function morphChildren(node, model) {
  const key = (child) => `${child.nodeName} ${child.id ?? ""} ${child.dataset?.post ?? ""}`;
  const spare = Map.groupBy(node.childNodes, key);
  const children = [...model.childNodes].map((wanted) => {
    const child = spare.get(key(wanted))?.shift();
    if (child) morph(child, wanted);
    return child ?? wanted;
  });
  [...spare.values()].flat().forEach((child) => child.remove());
  children.forEach(
    (child, at) => node.childNodes[at] === child || node.insertBefore(child, node.childNodes[at] ?? null),
  );
}

const refresh = throttled(async () => {
  if (document.hidden || $("[data-over]")) return;
  const response = await fetch(location.pathname === "/" ? "/" : location.href);
  if (response.status === 401) location.reload();
  if (!response.ok) return;
  const fresh = parse(await response.text());
  for (const part of $$("[data-live]")) {
    const model = fresh.getElementById(part.id);
    // A row that someone has ticked must not be pushed off the page.
    if (model && !part.matches("#results:has(:checked)")) morph(part, model);
  }
  document.dispatchEvent(new Event("refreshed"));
}, 700);

/** A browser has six connections for all of its tabs, so one that is hidden lets go of its own. */
function listen() {
  let stream;
  let retry;
  const connect = () => {
    stream?.close();
    clearTimeout(retry);
    if (document.hidden) return;
    stream = new EventSource(`/v1/events?${$("main").dataset.events}`);
    stream.onopen = () => {
      $("#offline").hidden = true;
      refresh();
    };
    stream.onerror = () => {
      stream.close();
      // Leaving the page ends the stream too.
      retry = setTimeout(() => {
        $("#offline").hidden = false;
        refresh();
        retry = setTimeout(connect, 1500);
      }, 500);
    };
    ["job", "progress", "reset"].forEach((name) => stream.addEventListener(name, refresh));
  };
  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", () => stream?.close());
  addEventListener("pageshow", connect);
  // Cards and clocks change with no event.
  setInterval(refresh, 3000);
}

function toast(text) {
  Object.assign($("#toast"), { textContent: text, hidden: false });
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => ($("#toast").hidden = true), 8000);
}

function ask(question, answer) {
  const dialog = $("#ask");
  $("p", dialog).textContent = question;
  $(".primary", dialog).textContent = answer;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

document.addEventListener("click", async ({ target }) => {
  const { post, body, ask: question } = target.dataset ?? {};
  if (!post || (question && !(await ask(question, target.textContent)))) return;
  try {
    const answer = await call(post, body, onceOnly());
    if (post.endsWith("/rerun")) location.assign(`/jobs/${answer.id}`);
    else refresh();
  } catch (error) {
    toast(error.message);
  }
});

document.addEventListener("click", (event) => {
  const picture = event.target.closest?.(".pictures a");
  if (!picture) return;
  event.preventDefault();
  $("#picture img").src = picture.href;
  $("#picture").showModal();
});

/** A part that is slow to make has an address of its own, and is fetched when its job changes, and now and then. */
for (const part of $$("[data-source]")) {
  let [state, fetchedAt] = [];
  const update = throttled(async () => {
    const now = $("#job").dataset.state;
    if (now === state && (now !== "running" || Date.now() - fetchedAt < 10000)) return;
    const response = await fetch(part.dataset.source);
    if (!response.ok) return;
    morphChildren(part, parse(await response.text()).body);
    [state, fetchedAt] = [now, Date.now()];
  }, 0);
  document.addEventListener("refreshed", update);
  update();
}

listen();
