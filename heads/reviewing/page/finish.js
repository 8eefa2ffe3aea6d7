// Step 4: writing the run.

import { accuracyFigure } from "./audit.js";
import { count, fill, heading, make } from "./dom.js";
import { post, session } from "./server.js";

export async function finishScreen() {
  const figures = make("div.figures");
  const outcome = make("div.outcome", { role: "status" });
  const button = make("button.primary", { id: "write", onclick: write }, "Write the run");

  function update(state) {
    const figure = (title, number, note) => make("div", {}, make("small", {}, title), make("strong", {}, number.toLocaleString("en")), make("small", {}, note));
    const rejected = state.classes.at(-1).images;
    fill(
      figures,
      figure("Your labels", state.labelled, `of ${count(state.images, "image")}`),
      figure("Classes in use", state.classes.slice(0, -1).filter(({ images }) => images).length, rejected ? `and ${count(rejected, "rejected image")}` : ""),
      make("div", {}, accuracyFigure(state)),
    );
  }

  async function write() {
    button.disabled = true;
    fill(outcome, make("p", {}, "Training…"));
    try {
      const { run, command, warnings } = await post("finish");
      fill(
        outcome,
        make("h2", {}, command ? "The run is written" : "No label has changed the model, so the run stays where it is"),
        make("pre", { id: "written" }, run),
        warnings.map((warning) => make("p.warning", {}, warning)),
        make("p", {}, "Its labels are in predictions.csv. Give this folder to the commands heads labels, heads predict or heads export."),
        command && [make("h2", {}, "To train it again"), make("pre", { id: "command" }, command)],
        make("p", {}, "You can go on labelling and finish again, or press Ctrl-C in the terminal to stop."),
      );
    } catch (error) {
      fill(outcome, make("p.warning", {}, `The run was not written, but your labels are saved. ${error.message}`));
    }
    button.disabled = false;
  }

  update(session.state);
  const about = "This trains on your labels and writes a new run beside the old one. If you audited, it records the measured accuracy.";
  return { parts: [heading("Finish", about), figures, make("div.row", {}, button), outcome], focus: () => button.focus(), update };
}
