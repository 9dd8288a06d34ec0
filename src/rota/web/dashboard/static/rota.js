// Auto-refresh, the cadence preview and confirmation dialogs. Every page works without this script.

const main = document.querySelector("main");

// Update `oldNode` to match `newNode`. Only differing nodes change, which preserves the focus,
// the selection and open <details> elements.
function patchNode(oldNode, newNode) {
  if (oldNode.isEqualNode(newNode)) return;
  if (!oldNode.tagName || oldNode.tagName !== newNode.tagName || oldNode.id !== newNode.id) {
    return oldNode.replaceWith(newNode);
  }
  for (const { name } of [...oldNode.attributes]) {
    if (name !== "open" && !newNode.hasAttribute(name)) oldNode.removeAttribute(name);
  }
  for (const { name, value } of newNode.attributes) oldNode.setAttribute(name, value);
  const [oldChildren, newChildren] = [[...oldNode.childNodes], [...newNode.childNodes]];
  newChildren.forEach((node, index) =>
    oldChildren[index] ? patchNode(oldChildren[index], node) : oldNode.append(node),
  );
  oldChildren.slice(newChildren.length).forEach((node) => node.remove());
}

async function refreshPage() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(15_000) });
  if (response.redirected) return location.reload(); // the session has ended
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  patchNode(main, page.querySelector("main"));
}

// Refresh the page every `data-refresh` seconds, until that attribute is empty.
async function runRefreshLoop() {
  while (main.dataset.refresh) {
    await new Promise((resolve) => setTimeout(resolve, main.dataset.refresh * 1000));
    await new Promise(requestAnimationFrame); // does not resolve while the tab is hidden
    document.querySelector("#stale").hidden = await refreshPage().then(() => true, () => false);
  }
}

let latestRequestId = 0;
document.querySelector("#timing")?.addEventListener("input", async ({ target: { form } }) => {
  const names = ["cadence", "cron", "every", "at", "timezone"];
  const query = new URLSearchParams(names.map((name) => [name, new FormData(form).get(name)]));
  const requestId = ++latestRequestId;
  const response = await fetch(`/cadence?${query}`, { redirect: "error" });
  const html = await response.text();
  if (response.ok && requestId === latestRequestId) {
    document.querySelector("#cadence").innerHTML = html;
  }
});

addEventListener("submit", (event) => {
  const message = event.target.dataset.confirm;
  if (message && !confirm(message)) event.preventDefault();
});

runRefreshLoop();
