// What the report, the search page and the app share.

// A browser's controls would cover so small a picture, so only the clip that plays has them.
function play(video) {
  stopClips();
  video.controls = true;
  video.play().catch(() => {});
}

function stopClips() {
  for (const video of document.querySelectorAll("video[controls]")) {
    video.pause();
    video.controls = false;
  }
}

function playInPlace(event) {
  const video = event.target;
  if (!(video instanceof HTMLVideoElement) || video.controls) return;
  if (event.key && event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  play(video);
}

const STEPS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};

// The nearest of the `elements` in an arrow key's direction. Going sideways costs double.
function towards(from, key, elements) {
  const [right, down] = STEPS[key];
  const origin = from.getBoundingClientRect();
  let best, least = Infinity;
  for (const element of elements) {
    const box = element.getBoundingClientRect();
    const x = box.x + box.width / 2 - origin.x - origin.width / 2;
    const y = box.y + box.height / 2 - origin.y - origin.height / 2;
    const ahead = x * right + y * down;
    const cost = ahead + 2 * Math.abs(x * down + y * right);
    if (ahead > 4 && cost < least) [best, least] = [element, cost];
  }
  return best;
}

// A map is one stop for the Tab key, and the arrows move within it. Its key fades all classes but one.
function wireMap(panel, pick) {
  const points = [...panel.querySelectorAll(".point")];
  const keys = [...panel.querySelectorAll(".key button")];
  const active = () => points.filter(point => !point.disabled);
  const stopAt = chosen => points.forEach(point => { point.tabIndex = point === chosen ? 0 : -1; });
  stopAt(points[0]);
  for (const point of points) {
    point.addEventListener("focus", () => stopAt(point));
    point.addEventListener("click", () => {
      points.forEach(other => other.setAttribute("aria-pressed", other === point));
      pick(point);
    });
    point.addEventListener("keydown", event => {
      if (!(event.key in STEPS)) return;
      event.preventDefault();
      towards(point, event.key, active())?.focus();
    });
  }
  for (const key of keys) {
    key.addEventListener("click", () => {
      const alone = key.getAttribute("aria-pressed") !== "true";
      keys.forEach(other => other.setAttribute("aria-pressed", alone && other === key));
      points.forEach(point => { point.disabled = alone && point.dataset.label !== key.dataset.label; });
      stopAt(active()[0]);
    });
  }
}

function wireTabs(tabs, shown = () => {}) {
  const buttons = [...tabs.querySelectorAll(":scope > .controls > button")];
  const panels = tabs.querySelectorAll(":scope > section");
  buttons.forEach((button, chosen) => button.addEventListener("click", () => {
    buttons.forEach((other, place) => other.setAttribute("aria-pressed", place === chosen));
    panels.forEach((panel, place) => { panel.hidden = place !== chosen; });
    shown(panels[chosen]);
  }));
}
