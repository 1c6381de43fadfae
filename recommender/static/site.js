// Behaviour of every page: duplicate submissions, in-place updates through htmx, toasts and local times.
const RESUBMIT_TIMEOUT_MS = 10_000; // After this, a submission that was cancelled or lost can be retried.
const TIME_FORMAT = new Intl.DateTimeFormat("en-GB", { dateStyle: "long", timeStyle: "short" });
const NETWORK_ERROR = "Matinee did not answer, so this may not have been saved. Reload the page to check.";
const ERROR_SELECTOR = "#error-message, .errorlist, .notice.error";
let pendingSubmission = null;

// A second submission would abort the first one's response, and the cookies that it sets.
document.addEventListener(
  "submit",
  (event) => {
    const { target: form, submitter, timeStamp } = event;
    if (form.getAttribute("method") !== "post") return;
    // Signing in again, perhaps in another tab, replaces the token that this page was rendered with.
    const token = document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1];
    if (token && form.elements.csrfmiddlewaretoken) form.elements.csrfmiddlewaretoken.value = token;
    const fields = new URLSearchParams(new FormData(form, submitter));
    const key = `${submitter?.getAttribute("formaction") ?? form.getAttribute("action")} ${fields}`;
    if (pendingSubmission?.key === key && timeStamp - pendingSubmission.timeStamp < RESUBMIT_TIMEOUT_MS) {
      event.preventDefault();
      event.stopPropagation();
    } else pendingSubmission = { key, timeStamp };
  },
  { capture: true },
);

document.addEventListener("click", (event) => {
  // With a fast server, a double click's second click reaches the updated page, and would act on the next item.
  if (event.detail > 1 && event.target.closest("a, button:not([type=button])")) event.preventDefault();
  event.target.closest(".toast button")?.closest(".toast").remove();
  const scrollButton = event.target.closest("[data-scroll]");
  const list = scrollButton?.closest(".shelf").querySelector(".cards");
  list?.scrollBy({ left: scrollButton.dataset.scroll * list.clientWidth * 0.9 });
});

// The back/forward cache restores this script's state.
addEventListener("pageshow", (event) => {
  if (event.persisted) pendingSubmission = null;
});

function showErrorToast(text) {
  const toast = document.getElementById("error-toast").content.cloneNode(true);
  toast.querySelector("span").textContent = text;
  document.getElementById("toasts").replaceChildren(toast);
}

function isSubmission(context) {
  return context.request.method === "POST";
}

document.addEventListener("htmx:config:request", ({ target, detail }) => {
  if (target.hasAttribute("data-refresh")) detail.ctx.select = `#${target.id}`;
});

// Shows the server's PIN prompt, which resubmits the fields of `context`, over the unchanged page.
function showPinDialog(pinForm, context) {
  const dialog = document.getElementById("pin-dialog");
  pinForm.setAttribute("action", context.request.action || location.href);
  for (const { name, value } of context.sourceElement.attributes) {
    if (name.startsWith("hx-")) pinForm.setAttribute(name, value);
  }
  dialog.querySelector("div").replaceChildren(pinForm);
  htmx.process(dialog);
  dialog.showModal();
  dialog.querySelector("#pin").focus();
}

// Returns whether htmx should swap the response of `context` into the page.
function handleResponse(context) {
  const { ok, redirected, status, url } = context.response.raw;
  if (ok && redirected && new URL(url).pathname !== location.pathname) {
    location.assign(url);
    return false;
  }
  if (context.sourceElement.hasAttribute("data-refresh")) {
    if (!ok && status < 500) location.reload();
    return ok;
  }
  document.getElementById("pin-dialog").close();
  if (ok && (redirected || !isSubmission(context))) {
    history.replaceState(null, "", url);
    return true;
  }
  const page = new DOMParser().parseFromString(context.text, "text/html");
  const pinForm = page.getElementById("pin")?.form;
  if (pinForm) showPinDialog(pinForm, context);
  else if (!ok) showErrorToast(page.querySelector(ERROR_SELECTOR)?.textContent || NETWORK_ERROR);
  return ok && !pinForm;
}

document.addEventListener("htmx:after:request", (event) => {
  if (!handleResponse(event.detail.ctx)) event.preventDefault();
});

document.addEventListener("htmx:error", ({ detail }) => {
  if (detail.ctx && isSubmission(detail.ctx)) showErrorToast(NETWORK_ERROR);
});

document.addEventListener("htmx:before:swap", ({ detail: { ctx: context } }) => {
  context.submitterTop = context.request.submitter?.getBoundingClientRect().top;
});

document.addEventListener("htmx:after:swap", ({ detail: { ctx: context } }) => {
  // Content may have been added above the pressed button. Morphing moves nodes, which defeats scroll anchoring.
  const { submitter } = context.request;
  if (submitter?.checkVisibility() && context.submitterTop > 0 && context.submitterTop < innerHeight) {
    scrollBy(0, submitter.getBoundingClientRect().top - context.submitterTop);
  }
  // Morphing keeps what was typed or ticked. After a saved submission, the form must show the stored values.
  if (isSubmission(context) && context.response.raw.redirected) HTMLFormElement.prototype.reset.call(context.request.form);
  localiseTimes();
});

document.addEventListener("htmx:finally:request", ({ detail }) => {
  if (isSubmission(detail.ctx)) pendingSubmission = null;
});

function localiseTimes() {
  for (const element of document.querySelectorAll("time[datetime*=T]")) {
    element.textContent = TIME_FORMAT.format(new Date(element.dateTime));
  }
}

// On a narrow screen, a row of links scrolls sideways, and its current link may be out of view.
function revealCurrentLinks() {
  for (const link of document.querySelectorAll("nav > [aria-current]")) {
    const overflow = link.getBoundingClientRect().right - link.parentElement.getBoundingClientRect().right;
    if (overflow > 0) link.parentElement.scrollLeft += overflow + link.offsetHeight;
  }
}

document.addEventListener("DOMContentLoaded", localiseTimes);
document.addEventListener("DOMContentLoaded", revealCurrentLinks);
