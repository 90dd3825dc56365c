// The pages work without this script. It keeps them up to date, and shows that a form is waiting.
const notice = document.getElementById("stale");
let submitting = false;

// Changes only what differs, so that focus, typing, selection and scrolling survive an update.
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element) || shown.nodeName !== fresh.nodeName || shown.id !== fresh.id) {
    return shown.replaceWith(fresh);
  }
  if (shown.open) fresh.open = true;
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const before = [...shown.childNodes];
  const after = [...fresh.childNodes];
  after.forEach((child, at) => (before[at] ? update(before[at], child) : shown.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

// Returns what went wrong, if anything.
async function refresh(live) {
  const silence = "The service does not answer, so this may be out of date.";
  // fetch refuses an address that holds a password, so it is rebuilt without one.
  const address = location.origin + location.pathname + location.search;
  try {
    const options = { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(30000) };
    const response = await fetch(address, options);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.status === 401) location.replace(address); // That shows the form to sign in.
    if (!response.ok) return page.getElementById("problem")?.textContent ?? silence;
    if (!submitting) update(live, page.getElementById("live"));
    return "";
  } catch {
    return silence;
  }
}

async function follow(live) {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, 1000 * live.dataset.seconds));
    if (document.hidden || submitting) continue;
    notice.textContent = await refresh(live);
    notice.hidden = !notice.textContent;
  }
}

addEventListener("submit", (event) => {
  const button = event.submitter;
  if (submitting) return event.preventDefault();
  if (!button?.dataset.busy) return;
  submitting = true;
  const label = button.textContent;
  button.textContent = button.dataset.busy;
  button.ariaBusy = "true";
  function restore() {
    submitting = false;
    button.textContent = label;
    button.ariaBusy = null;
  }
  // The visitor may come back to the page as it was, or stop the request.
  addEventListener("pageshow", restore, { once: true });
  window.navigation?.addEventListener("navigateerror", restore, { once: true });
});

const live = document.getElementById("live");
if (live) follow(live);
