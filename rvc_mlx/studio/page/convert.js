// The Convert screen: voices and settings on one side, recordings and their takes on the other.

import { button, cautions, count, fill, h, icon, problem, show } from "./dom.js";
import { dropzone } from "./dropzone.js";
import { labelled, moreOptions } from "./fields.js";
import { recordButton } from "./recorder.js";
import { forms, pause, state, watchers } from "./server.js";
import { Source } from "./source.js";

const STORE = "convert", BETWEEN_DOWNLOADS_MS = 300;
const PITCHES = [
  ["auto", "Automatic", "Moves the pitch to where the voice is at home. Best for speech."],
  ["auto-octave", "Keep key", "Moves it by whole octaves, so that a song stays in key."],
  ["manual", "By hand", ""],
];

// What the screen held before a reload.
const saved = { sources: [], chosen: [], mode: "auto", semitones: 0, options: {}, ...JSON.parse(sessionStorage.getItem(STORE)) };
let sources = [];
const chosen = new Set(saved.chosen);
const usable = () => state.voices.filter((voice) => !voice.problem);
const chosenVoices = () => usable().filter((voice) => chosen.has(voice.name));
const cannotMatch = (voice) => Boolean(voice.sample_rate) && !voice.pitch_range;
const allTakes = () => sources.flatMap((source) => [...source.takes]);
const downloads = () => allTakes().flatMap((take) => take.download ?? []);

const { pitch: pitchSchema, ...otherSchemas } = forms.conversion;
const { minimum: min, maximum: max } = pitchSchema.anyOf.find((choice) => choice.type === "number");
const semitones = h("input", { type: "number", min, max, step: "any", value: saved.semitones, required: true });
const byHand = labelled("Semitones", semitones, "12 is an octave up, and −12 an octave down.");
const options = moreOptions(otherSchemas, saved.options);
const voiceList = h("div.choices"), pitchHelp = h("div"), status = h("p.help", { role: "status" });
const cards = h("div.stack"), trouble = h("div"), fallbacks = h("div.stack.tight"), footer = h("div");
const go = h("button.primary.large", "Convert");
const pitchChoice = ([value, label]) =>
  h("label", h("input", { type: "radio", name: "pitch", value, checked: value === saved.mode }), h("span", label));

const form = h("form.card.stack.side", { onsubmit: convert, oninput: update, "aria-label": "Voice and settings" },
  h("fieldset", h("legend", "Voice"), voiceList),
  h("fieldset.stack.tight", h("legend", "Pitch"), h("div.segments", PITCHES.map(pitchChoice)), pitchHelp, byHand),
  options.element,
  h("div.stack.tight.go", go, status));

const zone = dropzone({
  title: "Drop speech or singing here",
  hint: "One voice with no music works best. Any audio or video file will do.",
  more: recordButton(add, (text) => fill(trouble, problem(text))),
  onFiles: add,
});

function add(files) {
  const added = files.map(({ path, file }) => new Source({ name: path.split("/").at(-1), file }, update));
  sources.unshift(...added);
  cards.prepend(...added.map((source) => source.card));
  update();
}

/** The takes that these settings ask for, and that have not been made yet. */
function wanted() {
  const mode = form.elements.pitch.value;
  const takes = chosenVoices().map((voice) => {
    const unmatched = mode !== "manual" && cannotMatch(voice);
    const settings = { pitch: mode === "manual" ? semitones.value : unmatched ? "0" : mode, ...options.values() };
    // With the voice's facts, so that one that has trained further counts as another.
    return { voice: voice.name, options: settings, unmatched, key: JSON.stringify([voice, settings]) };
  });
  return sources
    .filter((source) => !source.failed)
    .flatMap((source) => takes.filter((take) => !source.has(take.key)).map((take) => [source, { ...take }]));
}

function convert(event) {
  event.preventDefault();
  const [first] = wanted().map(([source, take]) => source.addTake(take));
  update();
  first?.element.scrollIntoView({ block: "nearest" });
}

function voiceChoices(voices) {
  if (!voices.length) {
    return h("p.soft", "There are no voices yet. ", h("a", { href: "#train" }, "Train one"), " or ", h("a", { href: "#voices" }, "import one"), ".");
  }
  const choice = (name) => {
    const oninput = (event) => (event.target.checked ? chosen.add(name) : chosen.delete(name));
    return h("label", h("input", { type: "checkbox", value: name, checked: chosen.has(name), oninput }), h("span", name));
  };
  return [h("div.list", voices.map(choice)), voices.length > 1 && h("p.help", "Tick several to compare them.")];
}

async function downloadAll() {
  for (const link of downloads()) {
    link.click();
    await pause(BETWEEN_DOWNLOADS_MS);
  }
}

function advice(waiting) {
  if (!chosenVoices().length) return usable().length ? "Tick a voice." : "";
  if (!sources.some((source) => !source.failed)) return "Drop or record something to convert.";
  return waiting ? "" : "Change the voice or a setting for another take.";
}

let known = [];

function update() {
  sources = sources.filter((source) => source.card.parentNode);
  const names = usable().map((voice) => voice.name), mode = form.elements.pitch.value;
  if (String(names) !== String(known) && names.length && !chosenVoices().length) chosen.add(names[0]);
  known = names;
  show(voiceList, [names, [...chosen]], () => voiceChoices(names));

  const named = (wanted) => chosenVoices().filter(wanted).map((voice) => voice.name).join(", ");
  const unmatched = mode !== "manual" && named((voice) => voice.f0 && cannotMatch(voice)), unsteered = named((voice) => !voice.f0);
  byHand.hidden = semitones.disabled = mode !== "manual";
  show(pitchHelp, [mode, unmatched, unsteered], () => (mode !== "manual" || unsteered) && h("div.stack.tight",
    h("p.help", PITCHES.find(([value]) => value === mode)[2]),
    unmatched && h("p.note.warning", `The pitch of ${unmatched} is not on record, so it can't be matched. Set it by hand.`),
    unsteered && h("p.note.warning", `No pitch setting moves ${unsteered}, as pitch was no part of the training.`)));

  const waiting = wanted().length, made = downloads().length;
  go.ariaDisabled = String(!waiting); // Not `disabled`, which would drop the keyboard's focus.
  go.textContent = waiting > 1 ? `Convert ${count(waiting, "take")}` : "Convert";
  show(status, advice(waiting), () => advice(waiting));
  zone.classList.toggle("compact", sources.length > 0);
  const told = [...new Set(allTakes().flatMap((take) => take.fallbacks ?? []))]; // Once, not under every take.
  show(fallbacks, told, () => cautions(told.map((text) => ({ level: "fallback", text }))));
  show(footer, made, () => made && h("div.spread",
    h("p.help", "Takes are kept until the studio closes. Download those that you want."),
    made > 1 && button([icon("download"), `Download all ${made}`], downloadAll)));
  const kept = sources.filter((source) => source.drop && !source.failed).map((source) => source.saved);
  sessionStorage.setItem(STORE, JSON.stringify({ sources: kept, chosen: [...chosen], mode, semitones: semitones.value, options: options.values() }));
}

sources = saved.sources.map((each) => new Source(each, update));
cards.append(...sources.map((source) => source.card));
watchers.push(update);

export const element = h("section.columns.convert", h("h1.unseen", "Convert"), h("div.stack", zone, trouble, cards, fallbacks, footer), form);

export function open(voice) {
  if (voice) {
    chosen.clear();
    chosen.add(voice);
    history.replaceState(null, "", "#convert"); // Or a reload would undo every later tick.
  }
  update();
}
