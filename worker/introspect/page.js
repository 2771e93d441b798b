"use strict";
const pause = Number(document.body.dataset.refresh);
const lost = document.getElementById("lost");
const filter = document.querySelector("input");
let updated = new Date(), timer, latest = 0;

// What someone is reading or copying must stay put.
const busy = () => document.hidden || document.querySelector("details[open]") || !getSelection().isCollapsed;

async function update() {
  const mine = ++latest;
  let main, failure;
  try {
    // Unlike the address bar, fetch refuses a URL with credentials in it.
    const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(15000) });
    main = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (!response.ok || !main) failure = "status " + response.status;
  } catch (error) {
    failure = error.message;
  }
  if (mine !== latest) return;
  lost.hidden = !failure;
  if (failure) {
    lost.textContent = `The host does not answer (${failure}). This is how it was at ${updated.toLocaleTimeString()}.`;
  } else {
    const old = document.querySelector("main");
    if (!old.isEqualNode(main)) old.replaceWith(main);
    updated = new Date();
  }
  later();
}

function later() {
  clearTimeout(timer);
  if (pause > 0) timer = setTimeout(() => busy() ? later() : update(), pause);
}

filter.addEventListener("input", () => {
  const query = new URLSearchParams(location.search);
  query.set("q", filter.value);
  history.replaceState(null, "", "?" + query);
  latest++;
  clearTimeout(timer);
  timer = setTimeout(update, 200);
});
later();
