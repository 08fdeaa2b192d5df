// The card of one recording to convert, with a take for each voice and setting that was tried on it.

import { button, cautions, clock, fill, h, icon, iconButton, meter, problem } from "./dom.js";
import { titleOf } from "./fields.js";
import { Versions } from "./player.js";
import { ask, discard, follow, path, upload, work } from "./server.js";

/** One at a time, so that a dropped folder neither fills the studio's queue nor floods the browser's. */
function inTurn() {
  let last = Promise.resolve();
  return (step) => (last = last.then(step, step));
}
const uploading = inTurn(), converting = inTurn();

function settingsOf({ options: { pitch, ...others }, unmatched }, result) {
  const shift = result?.pitch ?? Number(pitch);
  const made = shift ? `${shift > 0 ? "+" : "−"}${+Math.abs(shift).toFixed(1)} semitones` : "same pitch";
  const asked = pitch === "auto" ? "automatic pitch" : "keeping the key";
  const words = Number.isNaN(shift) ? asked : unmatched ? `${made}, as the voice records none of its own` : made;
  return [words, ...Object.entries(others).map(([name, value]) => `${titleOf(name).toLowerCase()} ${value}`)].join(" · ");
}

/** A row with a heading, and under it first a bar, then the drawings or the reason why not. */
class Row {
  stop = new AbortController();
  control = h("span.slot");
  detail = h("span.soft");
  pitch = h("span.soft.median");
  actions = h("div.row");
  body = h("div");
  notes = h("div.stack.tight");
  bar = meter();

  constructor(style, title) {
    const heading = h("div.title", h("b", title), this.detail, this.pitch);
    this.element = h(`div.lane.${style}`, h("div.head", this.control, heading, this.actions), this.body, this.notes);
    fill(this.body, this.bar.element);
  }

  async draw(versions, address, name) {
    const drawings = await ask("GET", `${address}/drawings`);
    const { toggle, plots, medianHz } = versions.lane(`${address}/sound`, name, drawings, (text) => fill(this.notes, problem(text)));
    this.pitch.textContent = medianHz ? `median pitch ${Math.round(medianHz)} Hz` : "no pitch";
    fill(this.control, toggle);
    fill(this.body, plots);
    return drawings;
  }

  fail(error) {
    this.failed = true;
    fill(this.control);
    this.element.classList.add("failed");
    fill(this.body, problem(error.message));
  }
}

class Take extends Row {
  /** `saved` is `{voice, options, unmatched, key, job}`; with a job, the take is restored after a reload. */
  constructor(source, saved) {
    super("after", saved.voice);
    Object.assign(this, { source, saved });
    this.detail.textContent = settingsOf(saved);
    this.bar.follow({ state: "queued" });
    fill(this.actions, button("Cancel", () => this.remove()));
    this.#convert();
  }

  async #convert() {
    const { source, saved, stop: { signal } } = this;
    const remove = iconButton("close", `Remove the take by ${saved.voice}`, () => this.remove());
    const onUpdate = (job) => {
      this.bar.follow(job, "Converting");
      if (job.id && !saved.job) {
        saved.job = job.id;
        source.onChange();
      }
    };
    try {
      const address = path`/page/drops/${await source.ready}/convert`;
      const job = await (saved.job
        ? follow(saved.job, onUpdate, signal)
        : converting(() => work(address, { voice: saved.voice, options: saved.options }, onUpdate, signal)));
      this.detail.textContent = settingsOf(saved, job.result);
      this.download = h("a.button.plain", { href: path`/api/jobs/${job.id}/file`, download: true }, icon("download"), h("span", "Download"));
      fill(this.actions, this.download, remove);
      fill(this.notes, cautions(job.notices.filter(({ level }) => level === "warning")));
      this.fallbacks = job.notices.filter(({ level }) => level === "fallback").map(({ text }) => text);
      this.bar.set("Drawing");
      await this.draw(source.versions, path`/page/sketches/jobs/${job.id}`, `${source.name} as ${saved.voice}`);
    } catch (error) {
      fill(this.actions, this.download, remove);
      this.fail(error);
    }
    source.onChange();
  }

  remove() {
    this.stop.abort();
    if (this.saved.job) discard(path`/api/jobs/${this.saved.job}`);
    this.element.remove();
    this.source.takes.delete(this);
    this.source.onChange();
  }
}

export class Source extends Row {
  versions = new Versions();
  takes = new Set();

  /** Give a `file`, or else what `saved` gave before a reload. */
  constructor({ name, file, drop, takes = [] }, onChange) {
    super("before", name);
    Object.assign(this, { name, drop, onChange });
    this.card = h("article.card.source", { "aria-label": name }, this.element);
    fill(this.actions, iconButton("close", `Remove ${name} and its takes`, () => this.remove()));
    this.bar.set("Reading");
    this.ready = uploading(() => this.#read(file));
    this.ready.catch((error) => {
      if (error.status === 404) return this.remove(); // It was dropped on a studio that has since closed.
      this.takes.forEach((take) => take.remove());
      this.fail(error);
      onChange();
    });
    takes.forEach((saved) => this.addTake(saved));
  }

  async #read(file) {
    this.stop.signal.throwIfAborted();
    if (file) {
      const drop = await ask("POST", "/page/drops");
      await upload(drop, [{ path: this.name, file }], () => {}, this.stop.signal);
      this.drop = drop;
      this.onChange();
    }
    const { seconds } = await this.draw(this.versions, path`/page/sketches/drops/${this.drop}`, this.name);
    this.detail.textContent = `original · ${clock(seconds)}`;
    return this.drop;
  }

  has(key) {
    return [...this.takes].some((take) => take.saved.key === key && !take.failed);
  }

  addTake(saved) {
    const take = new Take(this, saved);
    this.takes.add(take);
    this.card.append(take.element);
    return take;
  }

  get saved() {
    return { name: this.name, drop: this.drop, takes: [...this.takes].filter((take) => !take.failed).map((take) => take.saved) };
  }

  remove() {
    this.stop.abort();
    this.takes.forEach((take) => take.remove());
    if (this.drop) discard(path`/page/drops/${this.drop}`);
    this.card.remove();
    this.onChange();
  }
}
