// Refreshes the page, shows times in the viewer's zone and adds two keys. The pages work without it.
"use strict";

const REFRESH_MS = 3000;
const byId = (id) => document.getElementById(id);

const clock = new Intl.DateTimeFormat("en-GB", { hour: "2-digit", minute: "2-digit" });
const full = new Intl.DateTimeFormat("en-GB", {
  weekday: "short", day: "numeric", month: "short", year: "numeric",
  hour: "2-digit", minute: "2-digit", second: "2-digit",
});

// Written as the server writes the times beside it.
const inFull = (time) => full.format(time).replace(/^(\w+),/, "$1");

function localize(root) {
  for (const element of root.querySelectorAll("time, [data-time]")) {
    const time = new Date(element.dateTime ?? element.dataset.time);
    if (Number.isNaN(time.getTime())) continue;
    if (element.title) element.title = inFull(time);
    else element.textContent = element.dataset.show === "full" ? inFull(time) : clock.format(time);
  }
}

// What a link or a button leads to. That finds it again after a refresh.
const destination = (element) => element.getAttribute("href") ?? element.form?.getAttribute("action");
const controlsTo = (target) =>
  [...document.querySelectorAll("[data-live] :is(a, button)")].filter((one) => destination(one) === target);

// Replaces the live parts with those of `page`, and keeps the focus and what was scrolled.
function show(page) {
  localize(page);
  const target = destination(document.activeElement);
  const nth = controlsTo(target).indexOf(document.activeElement);
  const scrollers = () => [...document.querySelectorAll(".scroll, .tabs, pre")];
  const offsets = scrollers().map((one) => [one.scrollLeft, one.scrollTop]);
  for (const old of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(old.id);
    if (!fresh.isEqualNode(old)) old.replaceWith(fresh);
  }
  scrollers().forEach((one, index) => one.scrollTo(...(offsets[index] ?? [0, 0])));
  controlsTo(target)[nth]?.focus({ preventScroll: true });
}

let latest = 0;
async function load(url, isWanted = () => true) {
  const mine = ++latest;
  let page = null;
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(30000) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // The banner below says so.
  }
  if (mine !== latest) return;
  // Anything else is a proxy's error or a page to log in.
  const isOurs = Boolean(page?.getElementById("outage"));
  byId("offline").hidden = isOurs;
  if (isOurs && isWanted()) show(page);
}

function keepFresh(button) {
  // Nothing may move under a click or a selection.
  let isPressed = false;
  addEventListener("pointerdown", (event) => (isPressed = event.button === 0));
  for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (isPressed = false));
  const isLive = () => sessionStorage.getItem("tickwheel-frozen") !== "true";
  const isWanted = () => isLive() && !document.hidden && !isPressed && getSelection().isCollapsed;

  const label = () => {
    button.textContent = isLive() ? "Live" : "Frozen";
    button.setAttribute("aria-pressed", isLive());
  };
  button.addEventListener("click", () => {
    sessionStorage.setItem("tickwheel-frozen", isLive());
    label();
  });
  label();
  button.hidden = false;

  const tick = async () => {
    if (isWanted()) await load(location.href, isWanted);
    setTimeout(tick, REFRESH_MS);
  };
  setTimeout(tick, REFRESH_MS);
}

function previewWhileTyping(form) {
  let timer;
  form.addEventListener("input", () => {
    // Until the preview has caught up, the button would save the text from before.
    byId("confirm")?.setAttribute("disabled", "");
    latest += 1;
    clearTimeout(timer);
    timer = setTimeout(() => load(`?${new URLSearchParams(new FormData(form))}`), 200);
  });
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape") byId("cancel")?.click();
  if (event.key === "/" && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    if (byId("search")) byId("search").select();
    else location.href = "?page=jobs#search";
  }
});

// A reload should not announce the last action again.
if (byId("notice")) {
  const url = new URL(location.href);
  for (const name of ["done", "changed"]) url.searchParams.delete(name);
  history.replaceState(null, "", url);
}

localize(document);
byId("zone").textContent = clock.resolvedOptions().timeZone;
if (byId("live")) keepFresh(byId("live"));
if (byId("editor")) previewWhileTyping(byId("editor"));
