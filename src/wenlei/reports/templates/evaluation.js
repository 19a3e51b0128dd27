const PAGE_SIZE = 50;
const examplePanel = document.getElementById("examples");

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

// Class table

const splitSearchTerms = (text) => text.normalize("NFKC").toLowerCase().split(/[\s_\-./:>]+/);

function enableSearch(table, input) {
  const rows = [...table.tBodies[0].rows].map((row) => [row, splitSearchTerms(row.cells[0].textContent).join("")]);
  input.addEventListener("input", () => {
    const terms = splitSearchTerms(input.value);
    for (const [row, name] of rows) row.hidden = !terms.every((term) => name.includes(term));
  });
}

function enableSorting(table) {
  const body = table.tBodies[0], rows = [...body.rows];
  const collator = new Intl.Collator(undefined, { numeric: true });
  for (const button of table.querySelectorAll("th button")) {
    button.addEventListener("click", () => {
      const header = button.parentElement, column = header.cellIndex;
      const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      const getText = (row) => row.cells[column].textContent;
      const getNumber = (row) => parseFloat(getText(row).replaceAll(",", ""));
      rows.sort((a, b) => direction * (column ? getNumber(a) - getNumber(b) : collator.compare(getText(a), getText(b))));
      body.append(...rows);
      table.querySelector("[aria-sort]").removeAttribute("aria-sort");
      header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    });
  }
}

// Example panel

// A selection is [class] or [expected class, predicted class].
function matchesSelection([, expected, predicted], [first, second]) {
  if (second === undefined) return expected.includes(first) || predicted.includes(first);
  const isCounted = first === second || !(predicted.includes(first) || expected.includes(second));
  return expected.includes(first) && predicted.includes(second) && isCounted;
}

function createExampleElement([rowNumber, expected, predicted, score, excerpt], classNames) {
  const formatClasses = (indices) => indices.map((index) => classNames[index]).join(", ") || "nothing";
  const isCorrect = expected.length === predicted.length && expected.every((index) => predicted.includes(index));
  return createElement("article", "example",
    createElement("header", "",
      createElement("span", "", `Row ${rowNumber.toLocaleString("en")}`),
      createElement("span", "", "Labelled ", createElement("b", "good", formatClasses(expected))),
      createElement("span", "", "Predicted ", createElement("b", isCorrect ? "good" : "bad", formatClasses(predicted))),
      createElement("span", "", score === null ? "" : `Score ${(100 * score).toFixed(1)}%`)),
    createElement("p", "", excerpt));
}

function showExamples({ classNames, examples }, selection, totalCount) {
  const matches = examples.filter((example) => matchesSelection(example, selection));
  const list = document.getElementById("example-list"), moreButton = document.getElementById("more-examples");
  const title = selection.map((index) => classNames[index]).join(" → ");
  const count = `${matches.length.toLocaleString("en")} of ${totalCount.toLocaleString("en")}`;
  document.getElementById("example-title").replaceChildren(title, " ", createElement("small", "muted", count));
  moreButton.onclick = () => {
    const page = matches.slice(list.children.length, list.children.length + PAGE_SIZE);
    list.append(...page.map((example) => createExampleElement(example, classNames)));
    moreButton.hidden = list.children.length === matches.length;
  };
  list.replaceChildren();
  moreButton.onclick();
  examplePanel.hidden = false;
  examplePanel.scrollTop = 0;
}

function closeExamples() {
  examplePanel.hidden = true;
  document.querySelector(".selected")?.classList.remove("selected");
}

document.querySelectorAll("section").forEach((section, setIndex) => {
  const table = section.querySelector(".sortable");
  if (!table) return;
  enableSearch(table, section.querySelector("input"));
  enableSorting(table);
  section.addEventListener("click", ({ target }) => {
    const element = target.closest("[data-select]");
    if (!element) return;
    closeExamples();
    element.classList.add("selected");
    const selection = element.dataset.select.split(",").map(Number);
    const set = exampleSets[setIndex];
    showExamples(set, selection, Number(element.dataset.count ?? set.classCounts[selection[0]]));
    element.scrollIntoView({ block: "nearest" });
  });
});
document.getElementById("close-examples").onclick = closeExamples;
addEventListener("keydown", (event) => { if (event.key === "Escape") closeExamples(); });
