const search = document.getElementById("search");
const wanted = document.getElementById("status");
const rows = [...document.querySelectorAll("details.case")].map((node) => ({
  node,
  text: node.querySelector(".name").textContent.toLowerCase(),
}));

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const { node, text } of rows) {
    const statusFits = !wanted.value || node.dataset.status === wanted.value;
    node.hidden = !(statusFits && words.every((word) => text.includes(word)));
  }
  document.getElementById("no-match").hidden = rows.some(({ node }) => !node.hidden);
}

function reveal(hash) {
  const node = document.getElementById(hash.slice(1));
  if (!node?.matches("details.case")) return;
  if (node.hidden) {
    search.value = wanted.value = "";
    filter();
  }
  node.open = true;
  node.scrollIntoView();
}

search.addEventListener("input", filter);
wanted.addEventListener("change", filter);
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#case-"]');
  if (link) reveal(link.getAttribute("href"));
});
// A log's cause is at its end. The toggle event does not bubble, so it is caught on the way down.
document.addEventListener(
  "toggle",
  (event) => event.target.matches(".log[open]") && event.target.querySelector("pre")?.scrollTo(0, 1e9),
  true,
);
document.getElementById("tools").hidden = false;
reveal(location.hash);
