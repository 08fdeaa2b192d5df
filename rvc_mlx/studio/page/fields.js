// Form controls made from the JSON Schema of the library's option models, which also check the values.

import { button, h } from "./dom.js";

const TITLES = { rms_mix: "Loudness mix", f0: "Tracker", snap: "Snap to a scale", silence_db: "Silence, dB", config: "Recipe" };
let made = 0;

export const titleOf = (name) => TITLES[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

/** A label above `input`, and help below it. */
export function labelled(title, input, help, figure) {
  input.id = `field-${++made}`;
  if (help) input.setAttribute("aria-describedby", `${input.id}-help`);
  const label = h("label", { for: input.id }, title);
  const head = input.type === "checkbox" ? h("div.row", input, label) : [h("div.spread", label, figure), input];
  return h("div.field", head, help && h("p.help", { id: `${input.id}-help` }, help));
}

function control(schema, suggestions) {
  if (schema.enum) return h("select", schema.enum.map((value) => h("option", { value }, String(value))));
  if (schema.type === "boolean") return h("input", { type: "checkbox" });
  if (schema.type === "number" && "minimum" in schema && "maximum" in schema) {
    const step = schema.maximum - schema.minimum > 10 ? 1 : 0.01;
    return h("input", { type: "range", min: schema.minimum, max: schema.maximum, step });
  }
  return h("input", { type: "text", autocomplete: "off", spellcheck: "false", list: suggestions.id });
}

function field(name, schema, initial) {
  const words = (schema.anyOf ?? []).flatMap((choice) => choice.enum ?? []);
  const suggestions = h("datalist", { id: `suggestions-${++made}` }, words.map((value) => h("option", { value })));
  const input = control(schema, suggestions), figure = input.type === "range" && h("span.soft");
  const usual = String(schema.default ?? "");
  const showFigure = () => figure && (figure.textContent = input.value);
  const set = (value) => {
    Object.assign(input, input.type === "checkbox" ? { checked: value === "true" } : { value });
    showFigure();
  };
  const reset = () => set(usual);
  const changed = () => {
    const text = input.type === "checkbox" ? String(input.checked) : input.value.trim();
    return text && text !== usual ? [[name, text]] : [];
  };
  input.oninput = showFigure;
  set(String(initial ?? usual));
  const element = labelled(titleOf(name), input, schema.description.replaceAll("\n", " "), figure);
  element.append(suggestions);
  return { element, reset, changed };
}

/** Fields folded away. `values()` gives those that differ from their defaults. */
export function moreOptions(schemas, initial = {}) {
  const fields = Object.entries(schemas).map(([name, schema]) => field(name, schema, initial[name]));
  const values = () => Object.fromEntries(fields.flatMap((each) => each.changed()));
  const tally = h("span.soft");
  const recount = () => {
    const changes = Object.keys(values()).length;
    tally.textContent = changes ? ` · ${changes} changed` : "";
  };
  const reset = () => {
    fields.forEach((each) => each.reset());
    body.dispatchEvent(new Event("input", { bubbles: true })); // The form around them must hear of it too.
  };
  recount();
  const body = h("div.stack", fields.map((each) => each.element), h("div", button("Reset to defaults", reset)));
  return { element: h("details", { oninput: recount }, h("summary", "More options", tally), body), values, reset };
}
