// Names and labels only ever go into textContent and attributes, so they stay text.

const $ = id => document.getElementById(id);
const PAGE = 24;
const address = (path, more = {}) =>
  `${path}?${new URLSearchParams({token: new URLSearchParams(location.search).get("token"), ...more})}`;

const state = {
  words: "",
  examples: [], // each has a name, and a row or the number of a dropped file
  labels: [],
  cards: [],
  count: PAGE,
  chosen: null, // the card in the pane
  row: null, // the row that was last picked, which the pane may not show yet
  isMarking: false,
  bins: [],
  largestUpload: 0,
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function clock(seconds) {
  const tenths = Math.round(10 * seconds), minutes = Math.floor(tenths / 600);
  const rest = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return minutes < 60 ? `${minutes}:${rest}` : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

const times = card => (card.end ? `${clock(card.start)} to ${clock(card.end)}` : "");
const mediaOf = (row, kind) => address(`media/${$("modality").value}/${row}/${kind}`);

// Talking to the server

async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("Tercet has stopped. Your marks are saved: run tercet serve again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function search() {
  const given = key => state.examples.filter(example => key in example).map(example => example[key]);
  return {modality: $("modality").value, label: $("label").value, words: state.words, rows: given("row"), dropped: given("dropped"), order: $("order").value};
}

const post = (path, fields) => request(address(path), {method: "POST", body: JSON.stringify({search: search(), ...fields})});
const ask = async (path, fields) => (await post(path, fields)).json();

function complain(error) {
  $("error").textContent = error?.message ?? "";
  $("error").hidden = !error;
}

// Jobs run one at a time, in the order in which they were asked for.
let queue = Promise.resolve();

function job(waiting, work) {
  queue = queue.then(async () => {
    complain(null);
    $("status").textContent = waiting;
    document.body.ariaBusy = true;
    $("status").textContent = (await work().catch(complain)) || "";
    document.body.ariaBusy = false;
  });
}

// Results

function verdict(card) {
  const score = card.score === null ? "" : card.score.toFixed(2);
  return element("b", {}, card.mark === null ? score : card.mark ? "Yes" : "No");
}

function cardButton(card) {
  const picture = element("img", {src: mediaOf(card.row, "thumbnail"), alt: "", loading: "lazy"});
  const name = element("span", {}, card.path.split("/").at(-1));
  const button = element("button", {className: "card", title: card.path}, picture, verdict(card), ` ${times(card)}`, name);
  Object.assign(button.dataset, {row: card.row, mark: card.mark});
  button.ariaCurrent = card.row === state.chosen?.row;
  button.onclick = button.onfocus = () => pick(card.row);
  return button;
}

function drawCards() {
  const hadFocus = $("cards").contains(document.activeElement);
  $("cards").replaceChildren(...state.cards.map(cardButton));
  if (hadFocus && state.row === state.chosen?.row) $("cards").querySelector("[aria-current=true]")?.focus();
}

function drawSearch() {
  $("labels").replaceChildren(...state.labels.map(({label}) => new Option(label)));
  const own = state.labels.find(({label}) => label.toLowerCase() === $("label").value.trim().toLowerCase());
  $("counts").textContent = own ? `${own.yes} yes, ${own.no} no` : "";
  $("examples").replaceChildren(...state.examples.map(example => element("button", {
    title: "Take this example away",
    onclick: () => job("Searching…", () => {
      state.examples = state.examples.filter(other => other !== example);
      return rank();
    }),
  }, example.name)));
}

function about(found) {
  if ($("order").value === "marked") return found.cards.length ? "The latest first." : "This label has no marks yet.";
  if (!found.ranked_by) return "A random sample. Search by words or a file, or pick one and ask for more like it.";
  if (!found.cards.length) return "Everything that was found has a mark.";
  return found.ranked_by === "marks" ? "Learned from your marks. A score is the chance of a yes." : "By likeness to the search.";
}

async function rank() {
  const found = await ask("results", {count: state.count});
  state.labels = found.labels;
  state.cards = found.cards;
  $("about").textContent = about(found);
  $("more").hidden = found.cards.length < state.count || state.count + PAGE > 1000;
  drawSearch();
  drawCards();
}

async function showFirst() {
  if (!state.cards.length) return;
  await show(state.cards[0].row);
  $("cards").firstElementChild.focus();
}

// The words name the label, unless it has been typed or has marks.
async function startOver(words, examples) {
  const label = $("label").value;
  const hasMarks = Boolean($("counts").textContent);
  if (!label || (label === state.words && !hasMarks)) $("label").value = words.replace(/[;|]/g, ",").slice(0, 200);
  Object.assign(state, {words, examples, count: PAGE});
  $("words").value = words;
  $("order").value = "likeness";
  document.querySelector(".tabs button").click();
  await rank();
  await showFirst();
  return hasMarks ? `Marks still go to "${label}". For something else, type another label.` : "";
}

async function searchByFiles(files) {
  const examples = [];
  for (const file of files) {
    if (file.size > state.largestUpload) throw new Error(`${file.name} is past the limit of ${state.largestUpload / 1e6} MB. Cut a part out of it.`);
    const response = await request(address(`dropped/${$("modality").value}`, {name: file.name}), {method: "POST", body: file});
    examples.push({name: file.name, dropped: await response.json()});
  }
  return examples.length ? startOver("", examples) : "";
}

// The pane

function pick(row) {
  if (row === state.row) return;
  state.row = row;
  job("", async () => row === state.row && show(row));
}

async function show(row) {
  state.row = row;
  const isNew = row !== state.chosen?.row;
  const {card, bins, here, length} = await ask("timeline", {row});
  Object.assign(state, {chosen: card, bins});
  $("pane").hidden = false;
  $("caption").dataset.mark = card.mark;
  $("caption").replaceChildren(verdict(card), ` ${card.path}${length ? `, ${times(card)} of ${clock(length)}` : ""}`);
  $("track").hidden = bins.length < 2;
  $("timeline").replaceChildren(...bins.map((bin, place) => {
    const bar = element("i", {className: place === here ? "here" : ""});
    bar.dataset.mark = bin.mark;
    bar.style.setProperty("--height", bin.height);
    return bar;
  }));
  Object.assign($("scrub"), {max: bins.length - 1, value: here});
  for (const button of $("cards").children) button.ariaCurrent = Number(button.dataset.row) === row;
  if (isNew) load(card).catch(complain);
}

let loading = new AbortController();

async function load(card) {
  loading.abort();
  const {signal} = (loading = new AbortController());
  const isStill = card.modality === "image", clip = $("clip");
  URL.revokeObjectURL(clip.src);
  clip.removeAttribute("src");
  clip.load();
  clip.hidden = $("sound").hidden = isStill;
  $("picture").hidden = !isStill;
  if (isStill) {
    $("picture").src = mediaOf(card.row, "picture");
    return;
  }
  clip.poster = card.modality === "video" ? mediaOf(card.row, "thumbnail") : "data:,";
  $("spectrogram").src = mediaOf(card.row, "spectrogram");
  // As a blob, since some browsers play from a server only if it answers for ranges of bytes.
  const blob = await request(mediaOf(card.row, "clip"), {signal}).then(response => response.blob(), error => {
    if (!signal.aborted) throw error;
  });
  if (signal.aborted) return;
  clip.src = URL.createObjectURL(blob);
  play(clip);
}

function moveNeedle() {
  $("needle").style.left = `${(100 * $("clip").currentTime) / $("clip").duration || 0}%`;
  if (!$("clip").paused) requestAnimationFrame(moveNeedle);
}

// Marking

async function mark(row, present) {
  if (row === null) return "Pick a result first.";
  if (!$("label").value.trim()) {
    $("label").focus();
    throw new Error("Name the label first, and press Enter.");
  }
  const isFirstYes = present && !/^[1-9]/.test($("counts").textContent);
  if (!(await ask("mark", {row, present}))) return "That changes nothing.";
  const place = state.cards.findIndex(other => other.row === row);
  if (place < 0 || $("results").hidden || $("order").value === "marked") {
    await rank();
    await show(row);
  } else {
    if (isFirstYes) $("order").value = "doubtful";
    await rank();
    await (state.cards.length ? showFirst() : show(row));
  }
  return present === null ? "The mark is gone." : `Marked ${present ? "yes" : "no"}. U undoes it.`;
}

async function undo() {
  const undone = await ask("undo");
  if (!undone) return "There is nothing to undo.";
  if (undone.modality !== $("modality").value) reset(undone.modality);
  $("label").value = undone.label;
  await rank();
  if (undone.row !== null) await show(undone.row);
  return "Undone.";
}

// The other tabs

async function drawMap() {
  const {columns, lines, points} = await (await request(address(`map/${$("modality").value}`))).json();
  const coloured = (button, group) => {
    button.dataset.label = group;
    button.style.setProperty("--label", group);
    return button;
  };
  const groups = [...new Set(points.map(point => point.group))].sort((a, b) => a - b);
  const key = groups.map(group => coloured(element("button", {ariaPressed: false}, `Group ${group + 1}`), group));
  const map = element("div", {className: "map"}, ...points.map(point => {
    const button = coloured(element("button", {className: "point", title: `${point.path} ${times(point)}`}), point.group);
    button.dataset.row = point.row;
    button.style.setProperty("--x", point.cell[0]);
    button.style.setProperty("--y", point.cell[1]);
    return button;
  }));
  map.style.setProperty("--columns", columns);
  map.style.setProperty("--lines", lines);
  const note = element("p", {className: "note"}, `${points.length} rows. Those that the model finds alike lie close together.`);
  $("map").replaceChildren(element("div", {className: "key"}, ...key), map, note);
  wireMap($("map"), point => pick(Number(point.dataset.row)));
  map.addEventListener("focusin", event => event.target.click());
}

async function drawFiles() {
  const {count, files} = await ask("files", {part: $("part").value});
  $("listed").textContent = count > files.length ? `The first ${files.length} of ${count} files.` : `${count || "No"} ${count === 1 ? "file" : "files"}.`;
  $("list").replaceChildren(...files.map(file =>
    element("button", {onclick: () => pick(file.row), onfocus: () => pick(file.row)}, file.path, file.end ? ` (${clock(file.end)})` : "")));
}

async function download() {
  const response = await post("export", {what: $("what").value, format: $("format").value});
  const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
  element("a", {href: URL.createObjectURL(await response.blob()), download: name}).click();
  return `Downloaded ${name}.`;
}

// Wiring

function reset(modality) {
  $("modality").value = modality;
  Object.assign(state, {words: "", examples: [], chosen: null, row: null, count: PAGE});
  $("words").value = "";
  $("clip").pause();
  $("pane").hidden = true;
  $("map").replaceChildren();
  document.querySelector(".tabs button").click();
}

// A second key must not mark a result that nobody has seen yet.
function answer(present) {
  const {row} = state;
  if (state.isMarking) return;
  state.isMarking = true;
  job("Learning…", () => mark(row, present).finally(() => { state.isMarking = false; }));
}

const ACTIONS = {
  y: () => answer(true),
  n: () => answer(false),
  x: () => answer(null),
  u: () => job("Undoing…", undo),
  s: () => job("Searching…", async () => {
    const card = state.chosen;
    if (card) return startOver("", [{name: `${card.path.split("/").at(-1)} ${times(card)}`, row: card.row}]);
  }),
  "/": () => $("words").select(),
  " ": () => ($("clip").paused ? play($("clip")) : $("clip").pause()),
};

document.addEventListener("keydown", event => {
  const {target} = event;
  if (event.defaultPrevented || target.matches("input:not([type=range]), select")) return;
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  const key = isChord ? event.key === "z" && "u" : event.key.toLowerCase();
  if (key === " " && target.matches("video, button:not(.card)")) return;
  if (key in ACTIONS) {
    event.preventDefault();
    if (!event.repeat) ACTIONS[key]();
  } else if (!isChord && event.key in STEPS && !$("results").hidden && !target.matches("input, video")) {
    event.preventDefault();
    const from = target.closest(".card") ?? $("cards").querySelector("[aria-current=true]");
    const next = from ? towards(from, event.key, $("cards").children) : $("cards").firstElementChild;
    next?.focus();
  }
});

const relabel = () => job("Ranking…", async () => {
  await rank();
  if (state.chosen) await show(state.chosen.row);
});

Object.entries({yes: "y", no: "n", undo: "u", similar: "s"}).forEach(([id, key]) => { $(id).onclick = ACTIONS[key]; });
$("search").onsubmit = event => {
  event.preventDefault();
  const words = $("words").value.trim();
  job("Searching. The first search loads the model…", () => startOver(words, []));
};
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  const files = [...$("file").files];
  $("file").value = "";
  job("Reading the file…", () => searchByFiles(files));
};
document.ondragover = event => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = event => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const files = [...event.dataTransfer.files];
  job("Reading the file…", () => searchByFiles(files));
};
$("label").onchange = relabel;
$("label").onkeydown = event => {
  if (event.key === "Enter") $("label").blur();
};
$("order").onchange = () => job("Ranking…", rank);
$("more").onclick = () => job("Ranking…", () => {
  state.count += PAGE;
  return rank();
});
$("modality").onchange = () => job("Ranking…", () => {
  reset($("modality").value);
  $("modality").blur();
  return rank();
});
$("part").oninput = () => job("", drawFiles);
$("scrub").onchange = () => pick(state.bins[$("scrub").value].row);
$("download").onclick = () => job("Exporting…", download);
$("clip").onplay = moveNeedle;
$("clip").onloadedmetadata = () => $("clip").classList.toggle("bare", !$("clip").videoWidth);
$("spectrogram").onerror = () => { $("sound").hidden = true; };
wireTabs(document.querySelector(".tabs"), panel => {
  if (panel.id === "map" && !panel.children.length) job("Drawing the map…", drawMap);
  if (panel.id === "files") job("", drawFiles);
});

job($("status").textContent, async () => {
  const index = await (await request(address("open"))).json();
  document.title = `${index.name}: Tercet`;
  $("name").textContent = index.name;
  const names = {video: "Picture", audio: "Sound"};
  $("modality").append(...Object.keys(index.sides).map(side => new Option(names[side], side)));
  $("modality").hidden = $("modality").length < 2;
  state.largestUpload = index.largest_upload;
  await rank();
  if (!index.has_files) throw new Error("The files are not where they were, so nothing plays. Give tercet serve --data the folder where they are now.");
  return index.stray_marks ? `${index.stray_marks} marks are on files that have changed or gone. They are kept, but not used.` : "";
});
