const root = document.documentElement;
document.getElementById("theme").addEventListener("click", () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || preferred) === "dark" ? "light" : "dark";
});

const filters = document.getElementById("filters");
const findings = [...document.querySelectorAll(".finding")];

function applyFilters() {
  const wanted = Object.fromEntries(new FormData(filters));
  const words = wanted.text.toLowerCase().split(/\s+/);
  for (const finding of findings) {
    const content = finding.textContent.toLowerCase();
    finding.hidden =
      ["impact", "status", "op", "verdict"].some((name) => wanted[name] && !finding.dataset[name].split(" ").includes(wanted[name])) ||
      !words.every((word) => content.includes(word));
  }
  for (const operator of document.querySelectorAll(".operator")) {
    operator.hidden = Boolean(wanted.op) && wanted.op !== operator.dataset.op;
  }
  const shown = findings.filter((finding) => !finding.hidden).length;
  filters.querySelector("output").value = `${shown} of ${findings.length}`;
}

if (filters) {
  filters.addEventListener("input", applyFilters);
  filters.addEventListener("submit", (event) => event.preventDefault());
  applyFilters();
}

for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", async () => {
    const command = button.previousElementSibling;
    getSelection().selectAllChildren(command); // so that it can be copied by hand where we may not
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  });
}

function show(finding, isOpen) {
  finding.rows[1].hidden = !isOpen;
  finding.querySelector(".opener").ariaExpanded = String(isOpen);
}
for (const finding of findings) {
  finding.rows[0].addEventListener("click", () => show(finding, finding.rows[1].hidden));
}

const headings = [...document.querySelectorAll("#causes > thead th")];
const collator = new Intl.Collator("en", { numeric: true });
function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of headings) other.removeAttribute("aria-sort");
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = (...pair) => {
    const [a, b] = pair.map((finding) => finding.rows[0].cells[heading.cellIndex]);
    const byCell = "key" in a.dataset ? a.dataset.key - b.dataset.key : collator.compare(a.textContent, b.textContent);
    return sign * byCell || pair[0].dataset.rank - pair[1].dataset.rank;
  };
  heading.closest("table").append(...findings.sort(order));
}
for (const heading of headings) heading.addEventListener("click", () => sortBy(heading));

function openLinkedFinding() {
  const target = document.getElementById(location.hash.slice(1));
  if (findings.includes(target)) show(target, true);
}
addEventListener("hashchange", openLinkedFinding);
openLinkedFinding();
