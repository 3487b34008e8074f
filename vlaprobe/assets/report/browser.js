// Filtering and listing. A filter gives each of some columns a value, or a list of values.

const PAGE = 100, VIDEO = 2;
const selects = [...document.querySelectorAll("#filters select")];
let where = {}, matches = [], origin = null;

function findMatches() {
  const tests = Object.entries(where);
  const search = byId("search").value.trim().toLowerCase();
  const [, split, position] = search.match(/^(.+)\/(\d+)$/) ?? [];
  if (!index.count) return [];
  const splits = index.columns.split.values.filter((name) => name.toLowerCase() === split);
  if (splits.length) tests.push(["split", splits], ["index", Number(position)]);
  else if (search) {
    tests.push(["instruction", index.columns.instruction.values.filter((text) => text.toLowerCase().includes(search))]);
  }

  let found = [...Array(index.count).keys()];
  for (const [name, values] of tests) {
    const { values: all, codes } = index.columns[name], taken = new Set([values].flat());
    const passes = all.map((value) => taken.has(value));
    found = found.filter((number) => passes[codes[number]]);
  }
  // Those with a video first, and among equals the failures.
  const interest = (number) => 2 * index.media[number] + (valueOf("outcome", number) !== "success");
  return found.sort((a, b) => interest(b) - interest(a));
}

function entry(number) {
  const { policy, split, index: position, outcome, cause, instruction } = episodeAt(number);
  const notes = [policy, `${split}/${position}`, outcome === "error" ? outcome : cause ?? outcome];
  const video = index.media[number] === VIDEO ? html("span", { class: "tag" }, "video") : "";
  const button = html("button", { class: "entry" },
    html("i", { class: `swatch ${outcome}` }), html("span", {}, instruction, video), html("small", {}, notes.join(" · ")));
  button.onclick = () => {
    byId("list").querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.setAttribute("aria-current", "true");
    openEpisode(number);
  };
  return button;
}

function listMore() {
  const list = byId("list"), shown = list.childElementCount;
  list.append(...matches.slice(shown, shown + PAGE).map(entry));
  byId("more").hidden = list.childElementCount === matches.length;
}

// A menu shows a condition where it can, and a chip otherwise.
function showFilter() {
  const chips = { ...where };
  for (const select of selects) {
    const values = select.name in where ? [where[select.name]].flat() : [];
    const code = values.length === 1 ? index.columns[select.name].values.indexOf(values[0]) : -1;
    select.value = code < 0 ? "" : code;
    if (code >= 0) delete chips[select.name];
  }
  byId("chips").replaceChildren(...Object.entries(chips).map(([name, values]) => {
    const listed = [values].flat(), text = listed.length > 4 ? `${listed.length} kinds` : listed.join(" or ");
    const chip = html("button", { class: "chip", title: "Remove" }, `${name.replaceAll("_", " ")}: ${text} ×`);
    chip.onclick = () => { delete where[name]; refresh(); };
    return chip;
  }));
}

function refresh() {
  matches = findMatches();
  showFilter();
  byId("matches").textContent = `${matches.length.toLocaleString("en")} of ${index.count.toLocaleString("en")}`;
  byId("list").replaceChildren();
  byId("listing").scrollTop = 0;
  listMore();
  if (matches.length) byId("list").firstChild.click();
  else openEpisode(undefined);
}

function filterBy(conditions) {
  where = conditions;
  byId("search").value = "";
  refresh();
}

for (const select of selects) {
  const values = index.columns[select.name]?.values ?? [];
  select.append(new Option(`Any ${select.name}`, ""));
  values.forEach((value, code) => value === null || select.append(new Option(value.slice(0, 80), code)));
  select.onchange = () => {
    if (select.value === "") delete where[select.name];
    else where[select.name] = values[select.value];
    refresh();
  };
}
byId("search").oninput = refresh;
byId("more").onclick = listMore;
byId("clear").onclick = () => filterBy({});
byId("back").onclick = () => {
  origin.scrollIntoView({ block: "center" });
  origin.focus();
};
document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-where]");
  if (!link) return;
  filterBy(JSON.parse(link.dataset.where));
  [origin, byId("back").hidden] = [link, false];
  byId("episodes").scrollIntoView();
  byId("list").firstChild?.focus({ preventScroll: true });
});
refresh();
