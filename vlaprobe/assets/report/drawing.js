// An episode's three views. Each draws what never changes, and returns a function that shows a frame.
// Users' text only ever becomes text nodes.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(byId("top").namespaceURI, tag), attributes, children);

// From above, with the robot at the bottom: its x is up the screen, and its y is to the left.
const onScreen = ([x, y]) => [-y, -x];
const points = (path) => path.map(onScreen).join(" ");

const OFF_THE_TABLE = 10000; // a probe puts the objects that it removes far away
const MOST_LABELS = 5; // among more objects, only the named and the chosen one have theirs

function frameTable(story) {
  const corners = story.destinations.flatMap(({ box: [x, y, dx, dy] }) => [[x - dx, y - dy], [x + dx, y + dy]]);
  const starts = story.objects.map((thing) => thing.path[0]).filter(([x, y]) => Math.hypot(x, y) < OFF_THE_TABLE);
  const all = [...corners, ...story.hand, ...starts].map(onScreen);
  const [[left, right], [top, bottom]] = [0, 1].map((axis) =>
    [Math.min, Math.max].map((extreme) => all.reduce((most, point) => extreme(most, point[axis]), all[0][axis])));
  const width = Math.max((right - left) * 1.12, (bottom - top) * 1.3 * 4 / 3, 100), height = width * 3 / 4;
  return { box: [(left + right - width) / 2, (top + bottom - height) / 2, width, height], unit: width / 420 };
}

function drawTop(story, episode) {
  const { box, unit } = frameTable(story);
  const shapes = [], labels = [];

  const label = (x, y, kind, text) => labels.push(svg("text", { x, y, class: kind }, text));

  // Solid rings are chosen and dashed ones only named. Words say so too, so colour is never needed.
  function mark(name, role, [x, y], [halfWidth, halfHeight], round) {
    const named = name === episode[`due_${role}`], chosen = name === episode[`chosen_${role}`];
    const kind = chosen ? (named ? "chosen" : "wrong") : named ? "named" : "";
    const [dx, dy] = [halfWidth + 3 * unit, halfHeight + 3 * unit];
    const isObject = story.objects.some((thing) => thing.name === name); // a plate is a destination too
    const marked = [episode.due_destination, episode.chosen_destination].includes(name);
    if (kind || (role === "destination" ? !isObject : !marked && story.objects.length <= MOST_LABELS))
      label(x, y + dy + 12 * unit, kind, name);
    if (!kind) return;
    shapes.push(svg("rect", { x: x - dx, y: y - dy, width: 2 * dx, height: 2 * dy, rx: round ? dx : 6 * unit, class: `mark ${kind}` }));
    const words = [named && "named", chosen && "chosen"].filter(Boolean).join(", ");
    label(x, y - dy - 5 * unit, kind, words);
  }

  for (const { name, box: [forward, left, dy, dx] } of story.destinations) {
    const [x, y] = onScreen([forward, left]);
    shapes.push(svg("rect", { x: x - dx, y: y - dy, width: 2 * dx, height: 2 * dy, rx: 3 * unit, class: "place" }));
    mark(name, "destination", [x, y], [dx, dy], false);
  }
  const pose = (at) => `translate(${onScreen(at)}) rotate(${-at[2]})`;
  const movers = story.objects.map(({ name, colour, round, size: [height, width], path }) => {
    const look = { x: -width / 2, y: -height / 2, width, height, rx: round ? width : 2 * unit, fill: colour ?? "#888" };
    const radius = Math.hypot(width, height) / 2;
    shapes.push(svg("rect", { ...look, transform: pose(path[0]), class: "ghost" }));
    mark(name, "object", onScreen(path[0]), [radius, radius], true);
    return svg("rect", look);
  });
  const travelled = svg("polyline", { class: "travelled" }), hand = svg("circle", { r: 5 * unit });
  filled(byId("top"), { viewBox: box.join(" "), style: `--unit:${unit}` }, []).replaceChildren(
    ...shapes, ...movers, svg("polyline", { points: points(story.hand), class: "way" }), travelled, ...labels, hand);
  for (const text of labels) {
    // A long name near an edge is moved inwards.
    const reach = Math.min(text.getComputedTextLength() / 2 + 4 * unit, box[2] / 2), x = +text.getAttribute("x");
    text.setAttribute("x", Math.min(Math.max(x, box[0] + reach), box[0] + box[2] - reach));
  }

  return (frame) => {
    story.objects.forEach(({ path }, n) => movers[n].setAttribute("transform", pose(path[frame] ?? path.at(-1))));
    travelled.setAttribute("points", points(story.hand.slice(0, frame + 1)));
    const [cx, cy] = onScreen(story.hand[frame]);
    const shut = story.closed.some(([first, last]) => first <= frame && frame <= last);
    filled(hand, { cx, cy, class: shut ? "hand shut" : "hand" }, []);
  };
}

function drawTimeline(story, seek) {
  const last = Math.max(story.hand.length - 1, 1);
  const at = (frame) => `${100 * Math.min(frame, last) / last}%`;
  const span = (kind, first, final, text) =>
    html("div", { class: `span ${kind}`, style: `left:${at(first)};right:calc(100% - ${at(final + 1)})` }, text);
  const highest = story.hand.reduce((most, [, , z]) => Math.max(most, z), 1);
  const heights = story.hand.map(([, , z], frame) => [frame, highest - z]);
  const now = html("div", { class: "now" });
  byId("lanes").replaceChildren(
    svg("svg", { viewBox: `0 0 ${last} ${highest}`, preserveAspectRatio: "none" },
      svg("polygon", { points: [[0, highest], ...heights, [last, highest]].join(" ") })),
    html("div", { class: "label" }, "hand height"),
    ...story.closed.map(([first, final]) => span("closed", first, final, "fingers closed")),
    ...story.carried.map(([first, final, name]) => span("carried", first, final, `carrying ${name}`)),
    ...story.events.map(({ frame, kind }) => html("div", { class: `pin ${kind}`, style: `left:${at(frame)}` })),
    now);
  const buttons = story.events.map(({ frame, kind, text }) => {
    const button = html("button", { class: `event ${kind}`, title: `step ${frame}` }, `${frame} · ${text}`);
    button.onclick = () => seek(frame);
    return button;
  });
  byId("events").replaceChildren(...buttons);

  return (frame) => {
    now.style.left = at(frame);
    buttons.forEach((button, n) => button.classList.toggle("past", story.events[n].frame <= frame));
  };
}

// `sheet` is a picture of all the video's frames, which are spread evenly over the episode's.
function drawVideo(story, video, sheet) {
  const canvas = byId("video");
  canvas.hidden = !sheet;
  byId("no-video").hidden = Boolean(sheet);
  if (!sheet) return () => {};
  const [width, height] = ([canvas.width, canvas.height] = video.size);
  return (frame) => {
    const n = Math.round(frame * (video.frames - 1) / Math.max(story.hand.length - 1, 1));
    const [x, y] = [n % video.columns * width, Math.floor(n / video.columns) * height];
    canvas.getContext("2d").drawImage(sheet, x, y, width, height, 0, 0, width, height);
  };
}
