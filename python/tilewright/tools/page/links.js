// What is linked to what. A link is {places, stage}: source lines, and maybe the stage that they make up.
// A click pins a link. A hover acts as a click does while nothing is pinned, and otherwise only tints.

const data = JSON.parse(document.getElementById("data").textContent);

// Everything from the data reaches the document through here, as text.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(text, title, action) {
  return Object.assign(element("button", "", text), { title, onclick: action });
}

const stageLink = (stage) => ({ stage, places: data.stages[stage].places });

// Steps of the golden angle keep neighbours apart.
function stageColour(stage) {
  return data.stages[stage].number ? `oklch(0.76 0.115 ${(stage * 137.5 + 110) % 360})` : "oklch(0.76 0.02 260)";
}

// Gives a test for the links that `link` lights up.
function matcher(link) {
  if (!link) return () => false;
  const places = new Set(link.places);
  return (other) =>
    link.stage != null && other.stage != null ? link.stage === other.stage : other.places.some((p) => places.has(p));
}

const links = {
  views: [], // each has light(lit, near), which takes two tests, and reveal(link)
  pinned: null,
  hovered: null,
  timer: 0,
  onpin() {},

  hover(link, from) {
    if (link === this.hovered) return;
    this.hovered = link;
    this.light();
    // A pointer that is only passing should not move the other panes.
    clearTimeout(this.timer);
    if (link && !this.pinned) this.timer = setTimeout(() => this.reveal(from), 150);
  },

  pin(link, from) {
    this.pinned = link === this.pinned ? null : link;
    this.onpin(this.pinned);
    this.light();
    this.reveal(from);
  },

  light() {
    const [lit, near] = [matcher(this.pinned ?? this.hovered), matcher(this.pinned && this.hovered)];
    for (const view of this.views) view.light(lit, near);
  },

  reveal(from) {
    const link = this.pinned ?? this.hovered;
    for (const view of this.views) if (link && view !== from) view.reveal(link);
  },
};

// A titled, scrolling section, some of whose elements are linked.
class Pane {
  constructor(id, hint = "") {
    this.section = document.getElementById(id);
    this.linked = new Map();
    this.runs = []; // the first element of each run of lit ones
    this.shown = null; // the one that was last brought into view
    this.matches = button("", "Go to the next match", () => this.next());
    this.matches.className = "matches";
    this.matches.hidden = true;
    const enlarge = button("⤢", "Fill the window, or go back", () => {
      this.section.classList.toggle("alone");
      links.reveal();
    });
    this.title = element("h2", "", this.section.ariaLabel, element("span", "hint", hint), this.matches, enlarge);
    this.body = element("div", "body");
    this.section.append(this.title, this.body);
  }

  listen() {
    const linkAt = (event) => this.linked.get(event.target.closest(".linked")) ?? null;
    this.body.onmouseover = (event) => links.hover(linkAt(event), this);
    this.body.onmouseleave = () => links.hover(null, this);
    // A drag selects text, and is not a click.
    this.body.onclick = (event) => getSelection().isCollapsed && links.pin(linkAt(event), this);
    links.views.push(this);
    return this;
  }

  fill(draw) {
    this.linked.clear();
    this.body.replaceChildren(draw(this));
    this.body.scrollTo(0, 0);
  }

  link(item, link) {
    if (link.stage != null) item.style.setProperty("--stage", stageColour(link.stage));
    if (link.stage != null || link.places.length) {
      item.classList.add("linked");
      this.linked.set(item, link);
    }
    return item;
  }

  light(lit, near) {
    const runs = [];
    let count = 0;
    for (const [item, link] of this.linked) {
      item.classList.toggle("near", near(link));
      if (!item.classList.toggle("lit", lit(link))) continue;
      if (!item.previousElementSibling?.classList.contains("lit")) runs.push(item);
      count++;
    }
    this.runs = runs;
    this.matches.hidden = !count;
    this.matches.textContent = `${count} lit${runs.length > 1 ? " ↓" : ""}`;
  }

  find(place, wanted = () => true) {
    for (const [item, link] of this.linked) if (link.places.includes(place) && wanted(item)) return item;
  }

  // A link's first place is its own, and the others are those of work that it has taken in.
  reveal(link) {
    this.shown = this.find(link.places[0], (item) => item.classList.contains("lit")) ?? this.runs[0];
    const [view, box] = [this.body.getBoundingClientRect(), this.shown?.getBoundingClientRect()];
    if (box && (box.top < view.top + 24 || box.bottom > view.bottom - view.height / 4)) this.scrollTo(this.shown);
  }

  next() {
    const follows = (item) => this.shown?.compareDocumentPosition(item) & Node.DOCUMENT_POSITION_FOLLOWING;
    this.scrollTo((this.shown = this.runs.find(follows) ?? this.runs[0]));
  }

  scrollTo(item) {
    const [view, box] = [this.body.getBoundingClientRect(), item.getBoundingClientRect()];
    const sideways = item.classList.contains("node") ? box.left + box.width / 2 - view.left - view.width / 2 : 0;
    this.body.scrollBy(sideways, box.top - view.top - view.height / 4);
  }
}
