// Step 3: a random sample, one image at a time, with no hint of the model's answer.

import { offerLabels } from "./bar.js";
import { count, fill, heading, make, picture } from "./dom.js";
import { address } from "./grid.js";
import { act, get, session } from "./server.js";

const WIDEST_FOR_ONE_FIGURE = 30;

/** The accuracy as a figure, a bar from 0 to 100, and what it rests on. */
export function accuracyFigure({ audit, estimate }) {
  const [low, high] = audit ? [audit.low, audit.high] : (estimate ?? [0, 0]);
  const range = `${Math.floor(low + 1e-9)} to ${Math.ceil(high - 1e-9)}%`;
  const isSharp = audit && high - low <= WIDEST_FOR_ONE_FIGURE;
  return [
    make("small", {}, audit ? "Measured accuracy" : estimate ? "Estimated accuracy" : "Accuracy"),
    make("strong", {}, isSharp ? `${Math.round(audit.accuracy)}%` : audit || estimate ? range : "Unknown"),
    make(
      audit ? "div.range.measured" : "div.range",
      {},
      (audit || estimate) && make("i", { style: { left: `${low}%`, right: `${100 - high}%` } }),
      audit && make("u", { style: { left: `${audit.accuracy}%` } }),
    ),
    make("small", {}, audit ? `95% interval${isSharp ? ` ${range}` : ""}, from ${count(audit.images, "image")}` : estimate ? "This assumes that classes look alike in both domains. An audit measures it." : "Only an audit measures it."),
  ];
}

export async function auditScreen({ reopen }) {
  const { places: [place, ...later], seen, population, sample, again } = await get("audit");
  const advice = make("p.advice");
  const update = ({ audit }) =>
    fill(advice, seen >= sample && place !== undefined && "The sample is complete, so you can finish now. ", audit?.more_to_halve > 0 && `${count(audit.more_to_halve, "more label")} would halve the interval. `, audit?.warnings.join(" "));
  update(session.state);
  if (place === undefined) {
    const why = population ? "You have audited every image that the model labelled." : "Every image has your own label.";
    return { parts: [heading("Nothing is left to audit", `${why} `, make("a", { href: "#finish" }, "Finish"), "."), advice], update };
  }
  later.forEach((next) => picture(address(next, "large"), ""));
  const give = (label, isNew) => act("audit", { images: [place], label, new: isNew }, reopen);
  const goal = Math.min(population, sample * (1 + Math.floor(seen / sample)));
  const hint = again
    ? "You marked this as none of the classes, but a class has been added since."
    : "A random image, with the model's prediction hidden. These labels measure the model and never train it.";
  const stage = make("div.stage", {}, picture(address(place, "large"), "The image to audit"));
  stage.dataset.place = place;
  const progress = make("div.progress", {}, make("progress", { max: goal, value: seen, ariaLabel: "Audited" }), `${seen} of ${goal}`);
  return { parts: [heading("What is this?", hint), progress, stage, advice], start: () => offerLabels({ give }), update };
}
