// Comforts only: every page and every decision works without this file. It never turns a skill's text into markup.
"use strict";

const root = document.documentElement;
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
}

// Storage, unlike a cookie, belongs to one port. So a link without the session's secret path can lead back to it.
function resumeSession() {
  const signIn = one("[data-sign-in]");
  if (root.dataset.base) localStorage.base = root.dataset.base;
  if (!signIn) return;
  for (const form of all("[data-sign-in] form")) form.action += location.hash;
  if (signIn.dataset.signIn && localStorage.base) {
    const base = localStorage.base;
    localStorage.removeItem("base");
    location.replace(base + signIn.dataset.signIn + location.hash);
  } else sessionStorage.clear(); // The next person finds nothing ticked.
}

const stored = (key) => JSON.parse(sessionStorage.getItem(key) ?? "{}");
const store = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));

// A skill that was decided on, or has moved on, is no longer selected.
function deselect() {
  const selection = stored("selection");
  for (const mark of all("[data-deselect]")) delete selection.versions?.[mark.dataset.deselect];
  store("selection", selection);
}

// A selection holds the very versions that were ticked, and lasts through the pages of one filter.
function followSelection() {
  const every = one("[data-select-all]");
  if (!every) return;
  const form = every.form;
  const boxes = all("[data-row] input[type=checkbox]");
  const elsewhere = one("[data-elsewhere]");
  let versions = {};
  let refused = []; // The ids among them that the queue cannot approve.

  const show = () => {
    for (const box of boxes) {
      box.checked = versions[box.dataset.id] === box.value;
      if (!box.checked) delete versions[box.dataset.id];
    }
    const ids = Object.keys(versions);
    const others = ids.filter((id) => !boxes.some((box) => box.dataset.id === id));
    const field = (id) => Object.assign(document.createElement("input"), { type: "hidden", name: "skill", value: versions[id] });
    elsewhere.hidden = !others.length;
    elsewhere.firstChild.replaceChildren(`Also selected, and not on this page: ${others.join(", ")}`, ...others.map(field));
    const here = ids.length - others.length;
    every.checked = here > 0 && here === boxes.length;
    every.indeterminate = here > 0 && here < boxes.length;
    one("[data-selected]").textContent = ids.length ? `${ids.length} selected` : `Select all ${boxes.length}`;
    for (const button of all("[data-needs-selection]")) button.disabled = !ids.length;
    refused = ids.filter((id) => boxes.find((box) => box.dataset.id === id)?.hasAttribute("data-refused") ?? refused.includes(id));
    for (const button of all("[data-approves]")) button.disabled ||= refused.length > 0;
    for (const line of all("[data-deny-only]")) {
      line.hidden = !refused.length;
      line.textContent = `These cannot be approved from the queue, and their pages say why: ${refused.join(", ")}`;
    }
  };
  const save = () => {
    show();
    store("selection", { list: form.dataset.selection, versions, refused });
  };
  const restore = () => {
    const selection = stored("selection");
    versions = selection.list === form.dataset.selection ? selection.versions : {};
    refused = selection.refused ?? [];
    show();
  };

  form.addEventListener("change", ({ target }) => {
    for (const box of boxes.filter((box) => target === every || target === box)) {
      if (target.checked) versions[box.dataset.id] = box.value;
      else delete versions[box.dataset.id];
    }
    save();
  });
  elsewhere.lastChild.addEventListener("click", () => {
    versions = {};
    save();
  });
  addEventListener("pageshow", restore);
  restore();
}

// What was ticked and typed lasts while the person reads the skill's other files.
function keepDraft() {
  const form = one("[data-draft]");
  if (!form?.elements.reason) return;
  const boxes = [...form.querySelectorAll("[type=checkbox]:not([data-no-draft])")];
  const key = (box) => `${box.name} ${box.dataset.id ?? box.value}`;
  const versionOf = (box) => box.closest("[data-version]").dataset.version; // On a shared change, each skill has its own.
  form.addEventListener("input", ({ target }) => {
    // A grant that was unticked for a version stays so on each page that could give it.
    if (target.dataset.grant) store("withheld", { ...stored("withheld"), [target.dataset.grant]: !target.checked });
    const changed = boxes.filter((box) => box.checked !== box.defaultChecked);
    const ticks = Object.fromEntries(changed.map((box) => [key(box), box.checked && versionOf(box)]));
    store(form.dataset.draft, { version: form.dataset.version, ticks, reason: form.elements.reason.value });
  });
  const restore = () => {
    const { version, ticks = {}, reason = "" } = stored(form.dataset.draft);
    for (const box of boxes) {
      // A tick was for the version and the decision that were shown. Taking one away outlasts both.
      box.checked = ticks[key(box)] ? ticks[key(box)] === versionOf(box) : (ticks[key(box)] ?? box.defaultChecked);
      if (stored("withheld")[box.dataset.grant]) box.checked = false;
      if (box.checked) box.closest("details")?.setAttribute("open", "");
    }
    form.elements.reason.value = version === form.dataset.version || "again" in form.dataset ? reason : "";
  };
  addEventListener("pageshow", restore);
  restore();
}

function followSubmissions() {
  // The second click of a double click may land on the next page, where another button has taken that place.
  addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
  });
  addEventListener("submit", ({ target, submitter }) => {
    if (target.method === "post") submitter?.setAttribute("aria-busy", "true"); // A server may be slow.
  });
  addEventListener("pageshow", () => all("[aria-busy]").forEach((button) => button.removeAttribute("aria-busy")));
}

// No key decides anything: they only move the focus, select, or follow a link.
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("textarea, select, input:not([type=checkbox])")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const rows = all("[data-row]");
  const row = event.target.closest("[data-row]") ?? one("[data-row]:has([aria-current])");
  const step = (by) => rows[Math.max(rows.indexOf(row) + by, 0)]?.querySelector("a").focus();
  const action = {
    "/": () => one("[data-search]")?.focus(),
    j: () => step(1),
    k: () => step(-1),
    x: () => row?.querySelector("input")?.click(),
    d: () => one("[data-key=d]")?.focus(),
    n: () => one("[data-key=n]")?.click(),
  }[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
}

async function followVerification() {
  const chain = one("#chain[data-poll]");
  while (chain) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
    const latest = page.getElementById("chain");
    if (!latest) return;
    if (!("poll" in latest.dataset)) return chain.replaceChildren(...latest.children);
  }
}

// A page that answers a form cannot be fetched again, so Back and reload lead to the page that had the form.
function forgetSubmission() {
  const link = one("[data-had-form]");
  if (link) history.replaceState(null, "", link.href);
}

addEventListener("DOMContentLoaded", () => {
  one("[data-theme-switch]").addEventListener("click", switchTheme);
  addEventListener("keydown", onKey);
  followSubmissions();
  forgetSubmission();
  resumeSession();
  deselect();
  followSelection();
  keepDraft();
  followVerification();
});
