// Keyboard shortcuts and the clip player of the review desk. Every action also has a control that needs no script.
const CLIP_POLL_INTERVAL_MS = 700;
const submissionQueue = []; // Functions that return a submit button. The first one is in flight.
const pendingRowIds = new Set();
let submittedButton = null;
let focusCandidateIds = [];

const player = Object.assign(document.createElement("dialog"), { className: "clip-player", ariaLabel: "Clip" });
player.innerHTML = '<form method="dialog"><button>Close</button></form><div></div>';
document.body.append(player);
let clipUrl = null;

const listRows = () => [...document.querySelectorAll(".scene-row")].filter((row) => !pendingRowIds.has(row.id));
const getFocusedRow = () => document.activeElement?.closest(".scene-row");
const listCheckboxes = () => [...document.querySelectorAll(".scene-row [type=checkbox]")];

function moveFocus(offset) {
  const rows = listRows();
  const index = rows.indexOf(getFocusedRow());
  const firstVisibleRow = rows.find((row) => row.getBoundingClientRect().top >= 0);
  (index < 0 ? firstVisibleRow : rows[index + offset])?.focus();
}

// A decision can remove other rows too, so the rows after `row`, then those before it, are candidates for focus.
function recordFocusCandidates(row) {
  const ids = [...document.querySelectorAll(".scene-row")].map(({ id }) => id);
  const index = ids.indexOf(row.id);
  focusCandidateIds = [...ids.slice(index), ...ids.slice(0, index).reverse()];
}

function restoreFocus(preventScroll) {
  const rows = listRows();
  const id = focusCandidateIds.find((id) => rows.some((row) => row.id === id));
  (id ? document.getElementById(id) : rows[0])?.focus({ preventScroll });
}

function queueSubmission(getButton) {
  if (submissionQueue.push(getButton) === 1) sendNextSubmission();
}

function sendNextSubmission() {
  while (submissionQueue.length) {
    submittedButton = submissionQueue[0]();
    if (submittedButton) return submittedButton.form.requestSubmit(submittedButton);
    submissionQueue.shift();
  }
  pendingRowIds.clear();
  for (const row of document.querySelectorAll(".scene-row.pending")) row.classList.remove("pending");
}

// The row leaves the keyboard order at once, so the next key press applies to the next row, however slow the server is.
function queueDecision(key) {
  const checkedValues = listCheckboxes().filter((box) => box.checked).map((box) => box.value);
  const rows = checkedValues.length ? [...document.querySelectorAll(".scene-row:has(:checked)")] : [getFocusedRow()];
  const buttons = rows.map((row) => !pendingRowIds.has(row?.id) && row?.querySelector(`[data-key=${key}]`)).filter(Boolean);
  if (!buttons.length) return;
  const [status, , previousStatus] = buttons[0].value.split(":");
  const value = `${status}:${buttons.map((button) => button.value.split(":")[1]).join(",")}:${previousStatus}`;
  recordFocusCandidates(rows[0]);
  for (const box of listCheckboxes()) box.checked = false;
  for (const row of rows) {
    pendingRowIds.add(row.id);
    row.classList.add("pending");
  }
  restoreFocus(false);
  // An earlier response may have removed the row by then, so the value is sent with a button of its own.
  queueSubmission(() => {
    const button = Object.assign(document.createElement("button"), { name: "ruling", value, hidden: true });
    return document.getElementById("rulings").appendChild(button);
  });
}

// Behind a queued decision, this undoes that decision, or nothing if it was rejected.
function queueUndo() {
  const getButton = () => document.querySelector("[data-key=u]");
  const olderAction = submissionQueue.length ? getButton()?.form.action : null;
  queueSubmission(() => (getButton()?.form.action === olderAction ? null : getButton()));
}

async function loadClip(url) {
  const page = await fetch(url).then((response) => response.text(), () => "");
  if (url !== clipUrl) return;
  const section = new DOMParser().parseFromString(page, "text/html").getElementById("clip");
  const container = player.lastElementChild;
  if (!section) return container.replaceChildren("The clip could not be loaded. Reload the page and try again.");
  if (container.textContent !== section.textContent) container.innerHTML = section.innerHTML;
  if (section.hasAttribute("data-refresh")) setTimeout(loadClip, CLIP_POLL_INTERVAL_MS, url);
}

function closePlayer() {
  clipUrl = null;
  player.lastElementChild.replaceChildren();
  player.close();
}

const keyHandlers = {
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  x: () => getFocusedRow()?.querySelector("[type=checkbox]")?.click(),
  a: () => {
    const areAllChecked = listCheckboxes().every((box) => box.checked);
    for (const box of listCheckboxes()) box.checked = !areAllChecked;
  },
  c: () => queueDecision("c"),
  d: () => queueDecision("d"),
  p: () => getFocusedRow()?.querySelector("[data-key=p]")?.click(),
  l: () => getFocusedRow()?.closest(".film-review")?.querySelector("[data-key=l]").click(),
  u: queueUndo,
};

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), select, textarea");
  // Ignore auto-repeat, except for navigation: it would decide several scenes unintentionally.
  const isAutoRepeat = event.repeat && !"jk".includes(event.key);
  if (isTyping || isAutoRepeat || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keyHandlers, event.key)) return;
  event.preventDefault();
  const wasPlaying = player.open;
  closePlayer(); // This returns the focus to the clip's row.
  if (!(wasPlaying && event.key === "p")) keyHandlers[event.key]();
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-key=p]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  link.closest(".scene-row").focus({ preventScroll: true });
  player.showModal();
  loadClip((clipUrl = link.href));
});

player.addEventListener("close", () => player.open || closePlayer());

document.addEventListener("focusin", ({ target }) => {
  const row = target.closest(".scene-row");
  if (row) recordFocusCandidates(row);
});

document.addEventListener("htmx:after:swap", () => {
  for (const id of pendingRowIds) document.getElementById(id)?.classList.add("pending");
  if (focusCandidateIds.length && document.activeElement === document.body) restoreFocus(true);
});

document.addEventListener("htmx:finally:request", ({ detail }) => {
  if (!submittedButton || detail.ctx.sourceEvent?.submitter !== submittedButton) return;
  // Deferred, so that every listener has finished with this request before the next one starts.
  setTimeout(() => submissionQueue.shift() && sendNextSubmission());
});
