// Changes only what differs, so that focus, selection and scrolling survive an update.
function update(shown, fresh) {
  if (shown.open) fresh.open = true;
  if (shown.isEqualNode(fresh)) return;
  const alike =
    shown.hasChildNodes() &&
    shown.cloneNode().isEqualNode(fresh.cloneNode()) &&
    shown.childNodes.length === fresh.childNodes.length;
  if (!alike) return shown.replaceWith(fresh);
  const children = [...fresh.childNodes];
  [...shown.childNodes].forEach((child, place) => update(child, children[place]));
}

async function refresh() {
  if (!document.hidden) {
    let answered = false;
    try {
      // fetch refuses an address that holds a password, so it is rebuilt without one.
      const address = location.origin + location.pathname + location.search;
      const response = await fetch(address, { signal: AbortSignal.timeout(10000) });
      if (response.ok) {
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        update(document.querySelector("main"), page.querySelector("main"));
        answered = true;
      }
    } catch {
      // The notice below reports the failure.
    }
    document.getElementById("stale").hidden = answered;
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
