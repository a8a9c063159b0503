// The workbench works without this file. With it, it has line numbers, findings that lead to their place, and Back.
// The helpers `one` and `all` are console.js's.
"use strict";

const bench = one("#bench");
const areas = all("#bench textarea");
const documents = () => areas.map((area) => area.value);
const lineHeight = (area) => parseFloat(getComputedStyle(area).lineHeight);
let checked = documents(); // What the result on the page is about.
let latest = 0; // An answer counts only if nothing was asked after it.

// Only the numbers in view are drawn, so a long document costs no more than a short one.
function numberLines(area) {
  const gutter = area.previousElementSibling;
  const height = lineHeight(area);
  const first = Math.floor(area.scrollTop / height);
  const last = first + Math.ceil(area.clientHeight / height) + 1;
  const text = area.value;
  let lines = 1;
  for (let at = text.indexOf("\n"); at >= 0 && lines < last; at = text.indexOf("\n", at + 1)) lines++;
  gutter.hidden = false;
  gutter.style.width = `calc(${Math.max(String(lines).length, 3)}ch + 16px)`;
  gutter.firstChild.textContent = Array.from({ length: lines - first }, (_, index) => first + index + 1).join("\n");
  gutter.firstChild.style.top = `${first * height - area.scrollTop}px`;
}

function edited() {
  areas.forEach(numberLines);
  const outdated = one("[data-outdated]");
  if (outdated) outdated.hidden = documents().every((text, index) => text === checked[index]);
}

function showPlace(area, line, column) {
  const rows = area.value.split("\n", line);
  const row = rows.pop();
  const before = [...row].slice(0, column - 1).join(""); // Columns count characters, and a selection UTF-16 units.
  const start = rows.reduce((sum, each) => sum + each.length + 1, before.length);
  const token = /^(?:"(?:[^"\\]|\\.){0,2000}"|[\w.+-]+|.?)/u.exec(row.slice(before.length))[0];
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = `${getComputedStyle(area).fontSize} ${getComputedStyle(area).fontFamily}`;
  area.focus({ preventScroll: true });
  area.setSelectionRange(start, start + token.length);
  area.scrollTop = line * lineHeight(area) - area.clientHeight / 2;
  area.scrollLeft = ruler.measureText(before).width - area.clientWidth / 2;
  area.scrollIntoView({ block: "center" });
}

function showOutcome() {
  const outcome = one("#outcome");
  outcome.scrollIntoView({ block: outcome.offsetHeight > innerHeight / 2 ? "start" : "nearest" });
}

function complain(message) {
  Object.assign(one("[data-problem]"), { textContent: message, hidden: false });
  showOutcome();
}

function clearOutcome() {
  const problem = Object.assign(one("[data-problem]"), { hidden: true });
  one("#outcome").replaceChildren(problem);
}

// A browser keeps no page that answered a form, so Back would end at an error. Its history keeps the form instead.
function remember(method, request) {
  try {
    history[method]({ documents: documents(), request }, "");
  } catch {
    history[method](null, ""); // Too large for this browser.
  }
}

// Returns whether the answer is now shown.
async function send(request) {
  const turn = ++latest;
  const sent = documents();
  const body = new URLSearchParams({ csrf: bench.elements.csrf.value, first: sent[0], second: sent[1], ...request });
  const text = await fetch(bench.getAttribute("action"), { method: "POST", body })
    .then((answer) => answer.text())
    .catch(() => "");
  if (turn !== latest) return false;
  all("[aria-busy]").forEach((button) => button.removeAttribute("aria-busy"));
  const page = new DOMParser().parseFromString(text, "text/html");
  const outcome = page.getElementById("outcome");
  if (!outcome) {
    const said = page.querySelector("main [role=alert], main p")?.textContent;
    clearOutcome();
    complain(said ?? "The console does not answer. Start it again, and sign in.");
    return false;
  }
  const focused = one("#outcome select:focus")?.id;
  one("#outcome").replaceWith(outcome);
  checked = sent;
  if (request.action === "format" && documents().every((each, index) => each === sent[index])) {
    for (const area of areas) area.value = page.getElementById(area.id).value;
    checked = documents();
  }
  edited();
  ((focused && document.getElementById(focused)) || outcome).focus({ preventScroll: true });
  showOutcome();
  return true;
}

async function ask(action) {
  const request = { action, tool: one("#tool")?.value ?? "", role: one("#role")?.value ?? "" };
  if (!history.state?.request || action === "format") keepEdits(); // So Back undoes a Format.
  if (await send(request)) remember("pushState", request);
}

function keepEdits() {
  const same = history.state?.documents.every((text, index) => text === areas[index].value);
  if (!same) remember("replaceState", null);
}

function restore() {
  latest++;
  const state = history.state ?? { documents: ["", ""] };
  areas.forEach((area, index) => (area.value = state.documents[index]));
  clearOutcome();
  edited();
  if (state.request) send(state.request);
}

async function openFile(file, area) {
  try {
    area.value = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
    one("[data-problem]").hidden = true;
    edited();
  } catch {
    complain(`${file.name} cannot be read as UTF-8 text. Save it as UTF-8, and open it again.`);
  }
}

for (const area of areas) {
  const input = one(`[data-into=${area.id}]`);
  input.addEventListener("change", async () => {
    if (input.files[0]) await openFile(input.files[0], area);
    input.value = ""; // Or the same file could not be opened again after it was edited.
  });
  area.addEventListener("dragover", (event) => event.preventDefault());
  area.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files[0]) return;
    event.preventDefault();
    openFile(event.dataTransfer.files[0], area);
  });
  area.addEventListener("input", edited);
  area.addEventListener("scroll", () => numberLines(area));
  new ResizeObserver(() => numberLines(area)).observe(area);
}
bench.addEventListener("submit", (event) => {
  event.preventDefault();
  ask(event.submitter?.value ?? "validate");
});
bench.addEventListener("change", ({ target }) => target.matches("select") && ask("against"));
bench.addEventListener("click", (event) => {
  const link = event.target.closest("[data-line]");
  if (!link) return;
  event.preventDefault();
  showPlace(one(link.hash), Number(link.dataset.line), Number(link.dataset.column));
});
one(".skip").addEventListener("click", (event) => {
  event.preventDefault(); // Following it would add an entry without the documents to the history.
  areas[0].focus();
});
addEventListener("click", (event) => event.target.closest("nav a") && keepEdits());
addEventListener("popstate", restore);
if (history.state) restore();
else edited();
