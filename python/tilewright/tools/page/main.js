// Puts the page together.

const panes = {
  swimlane: new Pane("swimlane", "Wheel or W, S: zoom. Drag or A, D: pan. Double-click: fit a task."),
  source: new Pane("source").listen(),
  summary: new Pane("summary").listen(),
  report: new Pane("report").listen(),
  graph: new Pane("graph", "dashed: waits only for its rows").listen(),
  tensor: new Pane("tensor").listen(),
  tile: new Pane("tile").listen(),
  code: new Pane("code").listen(),
};

const chooser = document.querySelector("select");

function showKernel(number) {
  const kernel = data.kernels[number];
  chooser.selectedIndex = number;
  document.title = `${kernel.name} · Tilewright`;
  panes.report.fill((pane) => drawText(pane, kernel.report));
  panes.graph.fill((pane) => drawGraph(pane, number));
  panes.tensor.fill((pane) => drawCode(pane, kernel.tensor, IR));
  panes.tile.fill((pane) => drawCode(pane, kernel.tile, IR));
  panes.code.fill((pane) => drawCode(pane, kernel.code, CPP));
  panes.graph.scrollTo(panes.graph.body.querySelector(".node"));
  // The first operations tend to be checks in some helper, and the last to be the kernel's own.
  const home = panes.source.find(kernel.tensor.places.flat().at(-1));
  if (home) panes.source.scrollTo(home);
  links.light();
}

function addToggle(pane, shown) {
  const toggle = button(pane.section.ariaLabel, "Show or hide this pane", () => {
    show(pane.section.hidden);
    links.reveal();
  });
  function show(shown) {
    pane.section.hidden = !shown;
    pane.section.classList.remove("alone");
    toggle.ariaPressed = shown;
  }
  show(shown);
  document.getElementById("toggles").append(toggle);
}

const isProfile = data.summary.length > 0;
for (const [id, pane] of Object.entries(panes)) {
  const exists = id === "swimlane" ? data.timeline : id === "summary" ? isProfile : data.kernels.length;
  // The summary takes the report's place, until the reader asks for both.
  if (exists) addToggle(pane, id !== "report" || !isProfile);
  else pane.section.hidden = true;
}

panes.source.fill(drawFiles);
panes.summary.fill((pane) => drawText(pane, data.summary));
if (data.timeline) new Swimlane(panes.swimlane, data.timeline);

chooser.append(...data.kernels.map(({ name, target }) => element("option", "", `${name} · ${target}`)));
chooser.hidden = data.kernels.length < 2;
if (chooser.hidden) document.querySelector("h1").textContent = chooser.textContent;
chooser.onchange = () => showKernel(chooser.selectedIndex);
if (data.kernels.length) showKernel(0);

links.onpin = (link) => {
  const kernel = data.stages[link?.stage]?.kernel ?? chooser.selectedIndex;
  if (kernel !== chooser.selectedIndex) showKernel(kernel);
  document.getElementById("status").textContent = link
    ? "Pinned. Escape lets go."
    : "Point at a line, a stage or a task to follow it. Click to pin it.";
};
links.pin(null);
addEventListener("keydown", ({ key }) => key === "Escape" && links.pin(null));

document.getElementById("wrap").onclick = ({ target }) => {
  target.ariaPressed = document.body.classList.toggle("wrap");
  links.reveal();
};

function setDark(dark) {
  document.documentElement.classList.toggle("dark", dark);
  links.light();
}
const system = matchMedia("(prefers-color-scheme: dark)");
system.onchange = () => setDark(system.matches);
system.onchange();
document.getElementById("theme").onclick = () => setDark(!document.documentElement.classList.contains("dark"));
