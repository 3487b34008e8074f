// The open episode: loading it, saying its verdict, and playing it.

const index = JSON.parse(byId("index").textContent);
const valueOf = (name, number) => index.columns[name].values[index.columns[name].codes[number]];
const episodeAt = (number) => Object.fromEntries(Object.keys(index.columns).map((name) => [name, valueOf(name, number)]));

const files = new Map(), received = new Map();
window.receiveEpisodes = (file, details) => received.set(file, details);

// Both resolve to undefined where the page was copied without its folder `data`.
async function loadDetails(number) {
  const file = Math.floor(number / index.perFile);
  if (!files.has(file)) {
    const script = document.head.appendChild(html("script", { src: `data/episodes-${file}.js` }));
    files.set(file, new Promise((settle) => { script.onload = script.onerror = settle; }));
  }
  await files.get(file);
  return received.get(file)?.[number % index.perFile];
}

function loadSheet(video) {
  const sheet = html("img", { src: `data/${video.file}` });
  return new Promise((settle) => {
    sheet.onload = () => settle(sheet);
    sheet.onerror = () => settle(undefined);
  });
}

const player = {
  story: null, views: [], frame: 0, timer: null,

  load(story, episode, video, sheet) {
    this.story = story;
    this.views = [drawVideo(story, video, sheet), drawTop(story, episode), drawTimeline(story, (frame) => this.seek(frame))];
    byId("seek").max = this.last;
    // It opens where it went wrong, or else at its end.
    this.seek(story.events.find((event) => event.kind === "wrong")?.frame ?? this.last);
    this.fresh = true;
  },
  get last() { return this.story.hand.length - 1; },
  show(frame) {
    this.frame = byId("seek").value = frame;
    byId("clock").replaceChildren(`step ${frame}`, html("br"), `${(frame * this.story.step_seconds).toFixed(1)} s`);
    this.views.forEach((view) => view(frame));
  },
  seek(frame) {
    this.pause();
    this.show(frame);
  },
  play() {
    if (this.fresh || this.frame === this.last) this.show(0);
    byId("play").textContent = "Pause";
    this.timer = setInterval(
      () => (this.frame < this.last ? this.show(this.frame + 1) : this.pause()), 1000 * this.story.step_seconds);
  },
  pause() {
    clearInterval(this.timer);
    [this.timer, this.fresh] = [null, false];
    byId("play").textContent = "Play";
  },
};
byId("play").onclick = () => (player.timer ? player.pause() : player.play());
byId("seek").oninput = (event) => player.seek(event.target.valueAsNumber);

const NO_GOAL = "-";
const forShell = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function describe(episode, details) {
  const name = `${episode.split}/${episode.index}`;
  const played = episode.outcome !== "missing", judged = played && episode.outcome !== "error";
  byId("which").textContent = `${episode.policy} · ${name}`;
  byId("instruction").textContent = `“${episode.instruction}”`;

  const goal = (thing, place) => html("b", {}, `${thing ?? "no object"} → ${place ?? "no destination"}`);
  const chose = episode.chosen_object ?? episode.chosen_destination
    ? [", and it chose ", goal(episode.chosen_object, episode.chosen_destination), "."]
    : [judged ? ", and it showed no choice." : "."];
  const verdict = [episode.outcome, judged && episode.cause].filter(Boolean).join(": ");
  const choices = episode.due_object === NO_GOAL
    ? ["Choices are not judged in this task."] : ["Named ", goal(episode.due_object, episode.due_destination), ...chose];
  byId("verdict").replaceChildren(html("span", { class: `badge ${episode.outcome}` }, verdict), ...choices);

  const { folder, label, drawable } = index.sources.find((source) => source.name === episode.policy);
  byId("story").classList.toggle("undrawable", !drawable);
  const command = ["vlaprobe", "replay", folder, name, `--policy=${label}`].map(forShell).join(" ");
  const facts = {
    error: episode.outcome === "error" && episode.cause,
    "failed at": episode.failed_subgoal,
    evidence: details?.evidence,
    skills: details?.skills && html("ol", {}, ...details.skills.map((text) => html("li", {}, text))),
    basis: { stated: "its stated intent", motion: "its motion" }[details?.basis],
    replay: played && drawable && html("code", {}, command),
  };
  byId("evidence").replaceChildren(
    ...Object.entries(facts).flatMap(([key, value]) => (value ? [html("dt", {}, key), html("dd", {}, value)] : [])));

  byId("no-story").textContent = details?.story ? ""
    : !details ? "The folder “data” is not beside this page."
    : played ? "In a run this large, only a sample has a path and a timeline."
    : "This episode has not been played.";
}

let wanted = null;

async function openEpisode(number) {
  wanted = number;
  player.pause();
  if (number === undefined) return void (byId("episode").hidden = true);
  const details = await loadDetails(number);
  const sheet = details?.video && await loadSheet(details.video);
  if (wanted !== number) return;
  const episode = episodeAt(number);
  describe(episode, details);
  byId("story").hidden = !details?.story;
  byId("episode").hidden = false; // first, since hidden text cannot be measured
  if (details?.story) player.load(details.story, episode, details.video, sheet);
}
