// A numeric cell sorts by its leading number, and an undefined one goes last either way.
const leadingNumber = (text) => parseFloat(text.replace(/^<|,/g, "").replace("inf", "Infinity"));

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";

    const text = (row) => row.cells[heading.cellIndex].textContent;
    const compare = (a, b) => {
      if (!heading.classList.contains("n")) return sign * a.localeCompare(b, "en", { numeric: true });
      const [x, y] = [leadingNumber(a), leadingNumber(b)];
      return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
    };
    const body = heading.closest("table").tBodies[0];
    body.append(...[...body.rows].sort((a, b) => compare(text(a), text(b))));
  });
}
