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

// Storage, unlike a cookie, belongs to one port. So the bare address can lead back to the session's secret path.
function resumeSession() {
  const signIn = one("[data-sign-in]");
  if (root.dataset.base) localStorage.base = root.dataset.base;
  else if (signIn?.dataset.signIn && localStorage.base) {
    const base = localStorage.base;
    localStorage.removeItem("base");
    location.replace(base + location.pathname + location.search);
  }
}

function followSelection() {
  const every = one("[data-select-all]");
  if (!every) return;
  const boxes = all("[data-row] input[type=checkbox]");
  const show = () => {
    const count = boxes.filter((box) => box.checked).length;
    every.checked = count === boxes.length;
    every.indeterminate = count > 0 && count < boxes.length;
    one("[data-selected]").textContent = count ? `${count} selected` : `Select all ${boxes.length}`;
    for (const button of all("[data-needs-selection]")) button.disabled = !count;
  };
  every.addEventListener("change", () => boxes.forEach((box) => (box.checked = every.checked)));
  every.form.addEventListener("change", show);
  addEventListener("pageshow", show);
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

async function openFile(file, area) {
  const problem = one("[data-problem]");
  try {
    area.value = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
    problem.hidden = true;
  } catch {
    problem.textContent = `${file.name} cannot be read as UTF-8 text. Save it as UTF-8, and open it again.`;
    problem.hidden = false;
  }
}

function acceptFiles() {
  for (const input of all("[data-into]")) {
    const area = document.getElementById(input.dataset.into);
    input.addEventListener("change", () => input.files[0] && openFile(input.files[0], area));
    area.addEventListener("dragover", (event) => event.preventDefault());
    area.addEventListener("drop", (event) => {
      if (!event.dataTransfer.files[0]) return;
      event.preventDefault();
      openFile(event.dataTransfer.files[0], area);
    });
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

addEventListener("DOMContentLoaded", () => {
  one("[data-theme-switch]").addEventListener("click", switchTheme);
  addEventListener("keydown", onKey);
  addEventListener("submit", (event) => event.submitter?.setAttribute("aria-busy", "true")); // A server may be slow.
  resumeSession();
  followSelection();
  acceptFiles();
  followVerification();
  one("#result")?.scrollIntoView({ block: "nearest" });
});
