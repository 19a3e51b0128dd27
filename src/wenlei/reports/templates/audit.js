const PAGE_SIZE = 100;
const getElement = (id) => document.getElementById(id);
const formatCount = (count) => count.toLocaleString("en");

const lines = state.lines.map((cells, index) => {
  const line = Object.fromEntries(state.columns.map((name, column) => [name, cells[column]]));
  line.action = state.actions[index];
  line.preview = state.previews[index];
  line.subjectId = line.row ? `${line.set} ${line.row}` : line.key;
  return line;
});
const linesByFinding = groupLines("finding");
const linesBySubject = groupLines("subjectId");
const findings = [...linesByFinding.keys()];
const storageKey = `wenlei audit ${state.datasetId}`;
const store = new DecisionStore(storageKey);
// After the last line of a list is decided, index is the list's length, so that no line is selected.
let cursor;
let renderedLines = [];

function groupLines(property) {
  const groups = new Map();
  for (const line of lines) {
    if (!groups.has(line[property])) groups.set(line[property], []);
    groups.get(line[property]).push(line);
  }
  return groups;
}

const getCurrentList = () => linesByFinding.get(cursor.finding);
const isDecided = (line) => line.subjectId in store.outcomes;
const getSuggestedOutcome = (line) => (line.action === "relabel" ? ["relabel", line.suggestion] : [line.action]);
const parseLabelCell = (cell) => (state.isMultiLabel ? JSON.parse(cell || "[]").map(String) : [cell]);
const formatLabelCell = (cell) => cell && (parseLabelCell(cell).join(" | ") || "(no label)");

// Return the line's decision and new_label cells.
function getDecision(line) {
  const [action, label = "", isManual] = store.outcomes[line.subjectId] ?? [""];
  if (!isManual && action === line.action && (action !== "relabel" || label === line.suggestion)) return ["accept", ""];
  return action === "relabel" ? ["change", label] : [action, ""];
}

// Rendering

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

const createButton = (title, onclick) => Object.assign(createElement("button", "", title), { onclick });

function createStripExample({ before, removed }) {
  const characters = [...before]; // Offsets count code points.
  const offsets = [0, ...removed.flat()];
  const segments = offsets.map((start, index) => characters.slice(start, offsets[index + 1]).join(""));
  return createElement("li", "", ...segments.map((text, index) => (index % 2 ? createElement("del", "", text) : text)));
}

function createStripPreview(preview) {
  return createElement("div", "preview",
    createElement("small", "", `Changes about ${formatCount(preview.changed_texts)} texts:`),
    createElement("ul", "", ...preview.examples.map(createStripExample)));
}

function createLineElement(line, index) {
  const decisions = line.row ? ["accept", "keep", "change", "drop"] : ["accept", "keep"];
  const otherFindings = linesBySubject.get(line.subjectId).filter((other) => other !== line).map((other) => other.finding);
  const suggestion = line.action === "relabel" ? formatLabelCell(line.suggestion) : line.suggestion;
  const element = createElement("div", "line",
    createElement("div", "muted", line.row ? line.subjectId : "pattern", createElement("small", "score", line.score)),
    createElement("div", "",
      createElement("div", "text", line.row ? line.text : createElement("code", "", line.text)),
      createElement("small", "", line.preview ? line.note.split(" Example: ")[0] : line.note),
      line.preview ? createStripPreview(line.preview) : "",
      createElement("small", "", otherFindings.length ? `Also listed under: ${otherFindings.join(", ")}. One decision applies to all.` : "")),
    createElement("div", "labels", formatLabelCell(line.label), " → ", createElement("b", "", suggestion)),
    createElement("div", "actions",
      ...decisions.map((decision) => createButton(decision, () => decideCurrentLine(decision))),
      createElement("span", "decision good")));
  element.addEventListener("click", () => moveCursor({ index }, { scroll: false }), { capture: true });
  return element;
}

function render() {
  const list = getCurrentList();
  const pageStart = Math.floor(Math.min(cursor.index, list.length - 1) / PAGE_SIZE) * PAGE_SIZE;
  const container = getElement("lines");
  if (renderedLines[0] !== list[pageStart]) {
    renderedLines = list.slice(pageStart, pageStart + PAGE_SIZE);
    container.replaceChildren(...renderedLines.map((line, offset) => createLineElement(line, pageStart + offset)));
  }
  renderedLines.forEach((line, offset) => {
    const element = container.children[offset];
    const [decision, label] = getDecision(line);
    element.classList.toggle("current", pageStart + offset === cursor.index);
    element.dataset.action = store.outcomes[line.subjectId]?.[0] ?? "";
    element.dataset.decision = decision;
    element.querySelector(".decision").textContent = `${decision} ${formatLabelCell(label)}`.trim();
  });
  const pageEnd = pageStart + renderedLines.length;
  getElement("pagination").hidden = list.length <= PAGE_SIZE;
  getElement("page-range").textContent = `${formatCount(pageStart + 1)}–${formatCount(pageEnd)} of ${formatCount(list.length)}`;
  Object.assign(getElement("previous-page"), { disabled: !pageStart, onclick: () => moveCursor({ index: pageStart - PAGE_SIZE }) });
  Object.assign(getElement("next-page"), { disabled: pageEnd === list.length, onclick: () => moveCursor({ index: pageEnd }) });
  getElement("end-of-list").hidden = cursor.index < list.length;

  const undecidedCount = list.filter((line) => !isDecided(line)).length;
  Object.assign(getElement("all"), { disabled: !undecidedCount, textContent: `Accept the rest (${formatCount(undecidedCount)})` });
  getElement("undo").disabled = !store.undoStack.length;
  getElement("progress").textContent = `${formatCount(lines.filter(isDecided).length)} of ${formatCount(lines.length)} decided`;
  getElement("storage-warning").hidden = !store.hasUnsavedChanges;
  findings.forEach((finding, index) => getElement("kinds").children[index].setAttribute("aria-pressed", finding === cursor.finding));
}

// Navigation

const getCursorElement = () => document.querySelector(".line.current") ?? getElement("end-of-list");

function scrollToCursor() {
  const element = getCursorElement();
  element.style.scrollMargin = `${getElement("bar").offsetHeight + 8}px 0 4rem`;
  element.scrollIntoView({ block: "nearest" });
}

function isCursorVisible() {
  const { top, bottom, height } = getCursorElement().getBoundingClientRect();
  const viewportTop = Math.max(getElement("bar").getBoundingClientRect().bottom, 0);
  const visibleHeight = Math.min(bottom, innerHeight) - Math.max(top, viewportTop);
  return visibleHeight > 0 && visibleHeight >= Math.min(height, innerHeight - viewportTop) / 2;
}

function moveCursor(update, { scroll = true } = {}) {
  cursor = { ...cursor, ...update };
  tryStorage(() => sessionStorage.setItem(`${storageKey} cursor`, JSON.stringify(cursor)));
  getElement("message").textContent = "";
  render();
  if (scroll) scrollToCursor();
}

function stepCursor(step) {
  moveCursor({ index: Math.max(0, Math.min(cursor.index + step, getCurrentList().length - 1)) });
}

function openList(finding, options) {
  moveCursor({ finding, index: Math.max(linesByFinding.get(finding).findIndex((line) => !isDecided(line)), 0) }, options);
}

const stepList = (step) => openList(findings.at((findings.indexOf(cursor.finding) + step) % findings.length));
const isValidCursor = (saved) => saved?.index <= linesByFinding.get(saved?.finding)?.length;

// Decisions

function saveOutcome(outcome) {
  store.update([[getCurrentList()[cursor.index].subjectId, outcome]], cursor);
  moveCursor({ index: cursor.index + (outcome ? 1 : 0) });
}

function decideCurrentLine(decision) {
  const line = getCurrentList()[cursor.index];
  if (!line || (!line.row && ["change", "drop"].includes(decision))) return;
  if (decision === "change") openLabelDialog(line);
  else saveOutcome({ accept: getSuggestedOutcome(line), keep: ["keep"], drop: ["drop", "", true], clear: null }[decision]);
}

function decideByKey(decision, event) {
  if (event.repeat) return;
  if (isCursorVisible()) return decideCurrentLine(decision);
  getElement("message").textContent = "The selected line was off-screen, so nothing was changed.";
  scrollToCursor();
}

function acceptRemainingLines() {
  store.reload();
  const undecidedLines = getCurrentList().filter((line) => !isDecided(line));
  store.update(undecidedLines.map((line) => [line.subjectId, getSuggestedOutcome(line)]), cursor);
  render();
}

function undoLastStep() {
  const step = store.undo();
  if (step) moveCursor(isValidCursor(step.cursor) ? step.cursor : {});
}

// Label dialog

const labelInput = getElement("label");
const normalizeName = (name) => name.normalize("NFKC").toLowerCase().trim();

function openLabelDialog(line) {
  const [action, label] = store.outcomes[line.subjectId] ?? [];
  const cell = action === "relabel" ? label : state.isMultiLabel ? line.label : "";
  labelInput.value = parseLabelCell(cell).join("|");
  labelInput.setCustomValidity("");
  getElement("change").showModal();
  labelInput.setSelectionRange(state.isMultiLabel ? labelInput.value.length : 0, labelInput.value.length);
}

// Return the class that equals the input or is the only one to start with it, or else undefined.
function findClass(input) {
  if (state.classes.includes(input.trim())) return input.trim();
  const query = normalizeName(input);
  const candidates = state.classes.filter((name) => query && normalizeName(name).startsWith(query));
  return candidates.find((name) => normalizeName(name) === query) ?? (candidates.length === 1 ? candidates[0] : undefined);
}

function parseLabelInput(input) {
  if (!state.isMultiLabel) return [findClass(input)];
  const parts = input.split(/[|｜]/).filter((part) => part.trim());
  const labels = [];
  while (parts.length) {
    // A class name can contain the separator, so try the longest sequence of parts first.
    let partCount = parts.length;
    while (partCount > 1 && !findClass(parts.slice(0, partCount).join("|"))) partCount--;
    labels.push(findClass(parts.splice(0, partCount).join("|")));
  }
  return [...new Set(labels)];
}

labelInput.oninput = () => labelInput.setCustomValidity("");
getElement("cancel").onclick = () => getElement("change").close();
getElement("change").onclose = () => getElement("change").open || labelInput.blur();
getElement("change").firstElementChild.onsubmit = (event) => {
  const labels = parseLabelInput(labelInput.value);
  if (labels.includes(undefined) || (!labels.length && !state.allowsEmptyLabels)) {
    event.preventDefault();
    labelInput.setCustomValidity(labels.length ? "Enter a class of this dataset, or a unique prefix of one." : "Enter at least one label.");
    labelInput.reportValidity();
    return;
  }
  labelInput.blur();
  saveOutcome(["relabel", state.isMultiLabel ? JSON.stringify(labels) : labels[0], true]);
};

// Download

function downloadReview() {
  store.reload();
  const numberPattern = /^ *[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?%?$/;
  const guardFormula = (cell) => (numberPattern.test(cell) ? cell : cell.replace(/^(?='*[=+\-@\t\r])/, "'"));
  const rows = lines.map((line, index) => [...getDecision(line).map(guardFormula), ...(state.guardedLines[index] ?? state.lines[index]).slice(2)]);
  const records = [state.columns, ...rows].map((cells) => cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n");
  const href = URL.createObjectURL(new Blob(["\ufeff", records.join("")], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "review.csv" }).click();
  render();
}

// Event handlers

const keyHandlers = {
  a: (event) => decideByKey("accept", event),
  s: (event) => decideByKey("keep", event),
  c: (event) => decideByKey("change", event),
  d: (event) => decideByKey("drop", event),
  u: (event) => decideByKey("clear", event),
  j: () => stepCursor(1),
  k: () => stepCursor(-1),
  h: () => stepList(-1),
  l: () => stepList(1),
  z: undoLastStep,
  w: downloadReview,
};
Object.assign(keyHandlers, { arrowdown: keyHandlers.j, arrowup: keyHandlers.k, arrowleft: keyHandlers.h, arrowright: keyHandlers.l });

addEventListener("keydown", (event) => {
  // With a Chinese input method active, event.key is "Process" and only event.code identifies the key.
  const key = (event.key === "Process" ? event.code.replace("Key", "") : event.key).toLowerCase();
  const hasModifier = event.altKey || (key === "z" ? event.shiftKey : event.ctrlKey || event.metaKey);
  if (!keyHandlers[key] || hasModifier || getElement("change").open) return;
  event.preventDefault();
  keyHandlers[key](event);
});
// A focused button is activated by Space and Enter, so a pointer click must not leave the focus on it.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur(), { capture: true });
addEventListener("beforeunload", (event) => store.hasUnsavedChanges && event.preventDefault());
for (const type of ["storage", "focus"]) addEventListener(type, () => { store.reload(); render(); });

getElement("download").onclick = downloadReview;
getElement("all").onclick = acceptRemainingLines;
getElement("undo").onclick = undoLastStep;
getElement("kinds").append(...findings.map((finding) =>
  createButton(`${finding} (${formatCount(linesByFinding.get(finding).length)})`, () => openList(finding))));

const savedCursor = tryStorage(() => JSON.parse(sessionStorage.getItem(`${storageKey} cursor`)));
if (isValidCursor(savedCursor)) moveCursor(savedCursor, { scroll: false });
else openList(findings[0], { scroll: false });
