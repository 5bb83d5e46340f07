// Lines of text: the source, the IR, the generated code and the reports.

function grammar(comment, string, value, keywords) {
  const number = String.raw`\b(?:0x[\da-f.]+(?:p[-+]?\d+)?|\d+\.?\d*(?:e[-+]?\d+)?)\w*`;
  const keyword = String.raw`\b(?:${keywords.replaceAll(" ", "|")})\b`;
  const kinds = { comment: comment.source, string: string.source, value: value.source, keyword, number };
  return new RegExp(Object.entries(kinds).map(([kind, pattern]) => `(?<${kind}>${pattern})`).join("|"), "g");
}

const STRING = /"(?:\\.|[^"\\\n])*"/;
const PYTHON = grammar(
  /#.*/,
  /"""[^]*?"""|'''[^]*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'/,
  /@?\btw\.\w+/,
  "and as assert break class continue def elif else False for from if import in is lambda None not or raise " +
    "return True while with",
);
const IR = grammar(
  /(?<!\S)# .*/,
  STRING,
  /%[\w.]+/,
  "after alloc along break chained check concat contract else exp_contract if in join kernel lanes launch " +
    "let loop map over packed reduce require return run scan sort store strides top_k validate within yield",
);
const CPP = grammar(
  /\/\/.*/,
  STRING,
  /\btl::\w+/,
  "auto bool break char const constexpr continue else extern false for if nullptr return static_cast true void",
);

// An element for each line of `text`. A token, such as a docstring, may span several.
function highlight(text, tokens) {
  const lines = [element("div", "line")];
  function add(piece, kind) {
    piece.split("\n").forEach((part, i) => {
      if (i) lines.push(element("div", "line"));
      if (part) lines.at(-1).append(kind ? element("span", kind, part) : part);
    });
  }
  let done = 0;
  for (const match of text.matchAll(tokens)) {
    add(text.slice(done, match.index));
    add(match[0], Object.keys(match.groups).find((kind) => match.groups[kind]));
    done = match.index + match[0].length;
  }
  add(text.slice(done).replace(/\n$/, ""));
  return lines;
}

function appendCode(parent, pane, text, tokens, placesOf) {
  highlight(text, tokens).forEach((line, i) => {
    line.dataset.number = i + 1;
    parent.append(pane.link(line, { places: placesOf(i) }));
  });
  return parent;
}

function drawCode(pane, { text, places }, tokens) {
  return appendCode(element("div", "listing"), pane, text, tokens, (i) => places[i] ?? []);
}

function drawFiles(pane) {
  const listing = element("div", "listing");
  for (const { path, text, places } of data.files) {
    const name = element("div", "file", element("span", "", path.split("/").slice(-2).join("/")));
    name.title = path;
    // Code from a prompt has no text, but its lines can still be picked.
    const missing = (_, i) => (i + 1 in places ? "# the source is not available" : "");
    const shown = text || Array.from({ length: Math.max(...Object.keys(places)) }, missing).join("\n");
    const placesOf = (i) => (i + 1 in places ? [places[i + 1]] : []);
    listing.append(appendCode(element("div", "", name), pane, shown, PYTHON, placesOf));
  }
  return listing;
}

function drawText(pane, lines) {
  const listing = element("div", "listing");
  for (const { text, places, stage, heading } of lines) {
    const line = element("div", "line", text);
    line.classList.toggle("heading", heading);
    line.classList.toggle("staged", stage != null);
    listing.append(pane.link(line, stage == null ? { places } : stageLink(stage)));
  }
  return listing;
}
