// Keeps a page current: fetches it again, and changes only the nodes that differ, so that focus,
// typed text, selections, scroll positions and open details all stay. Also sends its forms.
"use strict";

const page = document.getElementById("page");
const stale = document.getElementById("stale");

const HOURS = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const SECONDS = { ...HOURS, second: "2-digit" };
const CLOCKS = {
  minute: new Intl.DateTimeFormat([], HOURS),
  second: new Intl.DateTimeFormat([], SECONDS),
  full: new Intl.DateTimeFormat([], { ...SECONDS, month: "short", day: "numeric", timeZoneName: "short" }),
};

function localise(root) {
  for (const node of root.querySelectorAll("[data-format]")) {
    node.textContent = CLOCKS[node.dataset.format].format(new Date(node.dataset.at));
  }
  for (const node of root.querySelectorAll("time[title]")) {
    node.title = CLOCKS.full.format(new Date(node.dataset.at));
  }
}

const keyOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
const isMessage = (node) => node.classList?.contains("refusal");

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-invalid" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  // Children pair up by tag and id, and otherwise in order.
  const spare = Map.groupBy([...old.childNodes].filter((node) => !isMessage(node)), keyOf);
  const children = [...fresh.childNodes].map((child) => {
    const twin = spare.get(keyOf(child))?.shift();
    if (twin) morph(twin, child);
    return twin ?? child;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // A node that is moved loses its focus and its scroll position, so text gives way to elements.
  const elements = children.filter((node) => node.nodeType === Node.ELEMENT_NODE);
  let place = old.firstElementChild;
  for (const element of elements) {
    if (element === place || element.contains(document.activeElement)) place = element.nextElementSibling;
    else old.insertBefore(element, place);
  }
  children.reduceRight((next, node) => {
    if (node.parentNode !== old || (node.nodeType !== Node.ELEMENT_NODE && node.nextSibling !== next)) {
      old.insertBefore(node, next);
    }
    return node;
  }, [...old.children].find(isMessage) ?? null);
}

// An update may slide another row, or another call's Approve, under the pointer as it is pressed.
let pointer = [-1, -1];
let shiftedAt = -Infinity;
let aimedAt = -Infinity;
const buttonUnderPointer = () => document.elementFromPoint(...pointer)?.closest("form button");
addEventListener("pointermove", (event) => {
  pointer = [event.clientX, event.clientY];
  if (event.target.closest?.(".rows")) aimedAt = performance.now();
});

// A decision is about what was read, so an update never changes what a card asks, nor the revision
// that its form sends. The card says that it is out of date, until its reader asks for the new one.
const replaceable = new WeakSet();

function keepApprovalsAsRead(fetched) {
  for (const card of page.querySelectorAll("[data-revision]")) {
    const fresh = fetched.getElementById(card.id);
    const asked = replaceable.delete(card);
    if (!fresh || fresh.dataset.revision === card.dataset.revision) continue;
    if (asked) {
      const replacement = fresh.cloneNode(true);
      for (const input of card.querySelectorAll(".actions input")) {
        replacement.querySelector(`[name="${input.name}"]`).value = input.value;
      }
      card.replaceWith(replacement);
    } else {
      card.querySelector(".changed").hidden = false;
      fresh.replaceWith(card.cloneNode(true));
    }
  }
}

// Gives the card that is on the page afterwards, if there still is one.
async function replaceApproval(card) {
  replaceable.add(card);
  await refresh({ urgent: true });
  return document.getElementById(card.id);
}

function show(fetched) {
  const before = buttonUnderPointer();
  localise(fetched);
  keepApprovalsAsRead(fetched);
  morph(page, fetched.getElementById("page"));
  document.title = fetched.title;
  const after = buttonUnderPointer();
  if (before && after && before !== after) shiftedAt = performance.now();
}

addEventListener("click", (event) => {
  const byPointer = event.detail > 0 && event.target.closest(".decision button");
  if (byPointer && performance.now() - shiftedAt < 700) event.preventDefault();
  if (event.target.closest(".changed button")) replaceApproval(event.target.closest(".decision"));
});

async function load(address, options) {
  try {
    const response = await fetch(address, { ...options, signal: AbortSignal.timeout(30_000) });
    const fetched = new DOMParser().parseFromString(await response.text(), "text/html");
    const note = fetched.querySelector("[data-problem]");
    const problem = response.ok ? null : (note?.textContent ?? `The answer was ${response.status}.`);
    return { response, fetched, problem, field: note?.dataset.problem };
  } catch {
    return { problem: "The orchestrator did not answer." };
  }
}

let timer;
let latest = 0;

async function refresh({ urgent } = {}) {
  const turn = ++latest;
  const started = performance.now();
  clearTimeout(timer);
  const { response, fetched, problem } = await load(location.href);
  if (turn !== latest) return;
  if (response?.status === 401) return location.reload();
  const aiming = performance.now() - aimedAt < 1500;
  if (!problem && (urgent || !aiming)) show(fetched);
  stale.hidden = !problem || Boolean(page.querySelector("[data-problem]"));
  stale.textContent = `This page is not up to date. ${problem ?? ""}`;
  schedule(performance.now() - started);
}

// A page that is slow to make is asked for less often.
function schedule(took = 0) {
  const seconds = Number(page.dataset.refresh);
  clearTimeout(timer);
  if (seconds && !document.hidden) timer = setTimeout(refresh, Math.max(seconds * 1000, Math.min(took * 4, 10_000)));
}

function toast(text) {
  const node = document.getElementById("toast");
  node.textContent = text;
  node.animate({ opacity: [0, 1, 1, 0], offset: [0, 0.04, 0.9, 1] }, 3500);
}

function refuse(form, problem, field) {
  const message = Object.assign(document.createElement("p"), { textContent: problem, role: "alert" });
  message.className = "notice bad refusal prose";
  form.append(message);
  const input = form.querySelector(`[name="${CSS.escape(field ?? "")}"]`);
  input?.setAttribute("aria-invalid", "true");
  input?.focus();
}

const sending = new WeakSet();

async function send(form, button) {
  if (sending.has(form)) return;
  sending.add(form);
  form.querySelector(".refusal, [data-problem]")?.remove();
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
  const address = button.getAttribute("formaction") ?? form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form, button));
  const { response, problem, field } = await load(address, { method: "POST", body });
  sending.delete(form);
  if (response?.status === 401 && !field) return location.reload();
  if (response?.status === 409 && field === "revision" && form.isConnected) {
    const card = await replaceApproval(form.closest(".decision"));
    return card ? refuse(card.querySelector("form"), problem) : toast(problem);
  }
  if (problem) {
    // Another person's decision, which is what a 409 reports, is about to take this form away.
    if (response?.status === 409 || !form.isConnected) return toast(problem), refresh({ urgent: true });
    return refuse(form, problem, field);
  }
  if (!button.dataset.done || new URL(response.url).pathname !== location.pathname) {
    return response.url === location.href.split("#")[0] ? location.reload() : location.assign(response.url);
  }
  if ("clear" in form.dataset) form.reset();
  toast(button.dataset.done);
  await refresh({ urgent: true });
}

addEventListener("submit", (event) => {
  const { target: form, submitter: button } = event;
  if (form.method !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  if (!button.dataset.confirm) return send(form, button);
  const dialog = document.getElementById("confirm");
  document.getElementById("question").textContent = button.dataset.confirm;
  document.getElementById("proceed").textContent = button.textContent;
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue && send(form, button);
  dialog.showModal();
});

document.addEventListener("visibilitychange", () => (document.hidden || !page.dataset.refresh ? schedule() : refresh()));
localise(document);
schedule();
