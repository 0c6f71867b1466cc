"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children); // a string becomes text, never markup
  return made;
}

function button(className, text, title, action) {
  const made = Object.assign(element("button", className, text), { title });
  made.setAttribute("aria-label", title);
  made.addEventListener("click", action);
  return made;
}

// Each group's name is the class that colours it.
const STRING = String.raw`"(?:[^"\\]|\\.)*"`;
const NUMBER = String.raw`(?<number>(?<![\w.$])\d[\w.]*)`;
const VALUE = String.raw`(?<value>[%@^$][\w.$-]+)`;
const KEYWORDS = "and|assert|break|continue|def|elif|else|for|if|in|is|lambda|not|or|pass|raise|return|while";
const tokens = (...patterns) => new RegExp(patterns.join("|"), "g");
const SYNTAX = {
  source: tokens(`(?<string>${STRING}|'[^']*')`, "(?<comment>#.*)", `(?<word>\\b(?:${KEYWORDS})\\b)`, NUMBER),
  ir: tokens(`(?<string>${STRING})`, VALUE, String.raw`(?<word>(?<![!\w])[a-z_]+(?:\.\w+)+)`, NUMBER),
  llvm: tokens(`(?<string>${STRING})`, VALUE, String.raw`(?<word>(?<=^  |^  %\S{1,80} = )(?:tail )?[a-z]+)`, NUMBER),
  assembly: tokens("(?<comment>(?://|# ).*)", VALUE, String.raw`(?<word>(?<=^  |^  @\S{1,20} )[a-z][\w.:]*)`, NUMBER),
};
// A listing of more rows than EAGER is drawn a CHUNK at a time, as that comes into view.
const EAGER = 500, CHUNK = 50, ROW_HEIGHT = 18;

function coloured(text, syntax) {
  const parts = [];
  let end = 0;
  for (const match of text.length < 2000 ? text.matchAll(syntax) : []) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    parts.push(text.slice(end, match.index), element("span", kind, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

// A place is the position of a source line in `data.source`. A chain is a position in `data.chains`,
// whose entry has a place and the chain of the call that it was inlined at. Chain 0 is empty.
const placeOf = (row) => (row?.chain ? data.chains[row.chain][0] : null);
let held = null, lit = null, litChains = [], current = 0;

// A column of code. Each of its rows has a `text` and a `chain`.
class Pane {
  constructor(id) {
    this.id = id;
    this.section = document.getElementById(id);
    this.code = this.section.querySelector(".code");
    this.count = element("span", "count");
    this.steps = element(
      "span", "steps", this.count,
      button("previous", "↑", "Previous lit line (p)", () => this.step(-1)),
      button("next", "↓", "Next lit line (n)", () => this.step(1)),
    );
    this.section.querySelector("h2 span").after(this.steps);
    const seen = (entries) => entries.forEach((each) => each.isIntersecting && this.fill(each.target));
    this.observer = new IntersectionObserver(seen, { root: this.code, rootMargin: "600px" });
    const point = (event) => held === null && light(placeOf(this.rows[this.indexAt(event.target)]), this);
    this.code.addEventListener("mouseover", point);
    this.code.addEventListener("mouseleave", () => held === null && light(null, this));
    this.code.addEventListener("click", (event) => {
      if (!getSelection().isCollapsed) return;
      const index = this.indexAt(event.target), place = placeOf(this.rows[index]);
      hold(place === held ? null : place, this, index);
    });
    this.code.addEventListener("keydown", (event) => this.press(event));
    this.show([]);
  }

  indexAt(node) {
    return (node instanceof Element ? node : node?.parentElement)?.closest(".row")?.index;
  }

  show(rows) {
    Object.assign(this, { rows, drawn: new Map(), matches: [], cursor: -1, chunks: [] });
    this.observer.disconnect();
    for (let first = 0; first < rows.length; first += CHUNK) {
      const chunk = Object.assign(element("div", "chunk"), { first });
      chunk.style.height = `${ROW_HEIGHT * Math.min(CHUNK, rows.length - first)}px`;
      this.chunks.push(chunk);
      if (rows.length > EAGER) this.observer.observe(chunk);
      else this.fill(chunk);
    }
    const all = element("div", "rows");
    for (const chunk of this.chunks) all.append(chunk);
    this.code.replaceChildren(all);
  }

  fill(chunk) {
    if (chunk.firstChild) return;
    chunk.style.height = "";
    this.rows.slice(chunk.first, chunk.first + CHUNK).forEach((row, offset) => {
      if (row.file) return chunk.append(Object.assign(element("div", "file", row.file), { title: row.path }));
      const made = element("div", `row ${row.kind ?? ""}`, ...coloured(row.text, SYNTAX[this.id]));
      made.index = chunk.first + offset;
      made.dataset.mark = row.mark ?? "";
      made.classList.toggle("linked", row.chain > 0);
      made.classList.toggle("lit", !!litChains[row.chain]);
      this.drawn.set(made.index, made);
      chunk.append(made, ...(row.remarks ?? []).map((text) => element("div", text[0] === "E" ? "remark error" : "remark", text)));
    });
  }

  drawnRow(index) {
    this.fill(this.chunks[Math.floor(index / CHUNK)]);
    return this.drawn.get(index);
  }

  relight() {
    for (const row of this.code.querySelectorAll(".lit")) row.classList.remove("lit");
    this.matches = lit === null ? [] : this.rows.flatMap((row, index) => (litChains[row.chain] ? index : []));
    for (const index of this.matches) this.drawn.get(index)?.classList.add("lit");
    this.moveCursor(-1);
  }

  moveCursor(index) {
    this.drawn.get(this.cursor)?.classList.remove("cursor");
    this.cursor = index;
    if (index >= 0) this.drawnRow(index).classList.add("cursor");
    const position = this.matches.indexOf(index) + 1, total = this.matches.length;
    this.count.textContent = position ? `${position} of ${total}` : `${total} line${total === 1 ? "" : "s"}`;
    this.steps.hidden = lit === null || this.id === "source";
  }

  reveal(indices) {
    const top = this.code.scrollTop, height = this.code.clientHeight;
    const isSeen = (row) => row && row.offsetTop >= top && row.offsetTop + row.offsetHeight <= top + height;
    if (indices.length && !indices.some((index) => isSeen(this.drawn.get(index)))) {
      this.code.scrollTop = this.drawnRow(indices[0]).offsetTop - height / 4;
    }
  }

  step(direction) {
    const position = this.matches.indexOf(this.cursor), total = this.matches.length;
    if (!total) return;
    this.moveCursor(this.matches.at(position < 0 ? Math.min(direction, 0) : (position + direction) % total));
    this.reveal([this.cursor]);
  }

  press(event) {
    const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "a" && (event.ctrlKey || event.metaKey)) getSelection().selectAllChildren(this.code);
    else if (event.ctrlKey || event.metaKey || event.altKey) return;
    else if (direction) this.holdNeighbour(direction);
    else if (event.key === "n" || event.key === "p") this.step(event.key === "n" ? 1 : -1);
    else if (event.key === "Escape") hold(null, this);
    else return;
    event.preventDefault();
  }

  holdNeighbour(direction) {
    let index = (this.cursor < 0 ? (this.matches[0] ?? -1) : this.cursor) + direction;
    while (this.rows[index] && !data.used[placeOf(this.rows[index])]) index += direction;
    if (!this.rows[index]) return;
    hold(placeOf(this.rows[index]), this, index);
    this.reveal([index]);
  }

  // The text of some rows as the compiler printed it: with locations, and without removed lines.
  text(first = 0, last = this.rows.length - 1) {
    const rows = this.rows.slice(first, last + 1).filter((row) => !row.file && row.mark !== "-");
    return rows.map((row) => `${row.text}${row.location ?? ""}\n`).join("");
  }
}

const panes = Object.fromEntries(Object.keys(SYNTAX).map((id) => [id, new Pane(id)]));

function light(place, origin) {
  if (place === lit && origin) return;
  lit = place;
  litChains = new Uint8Array(data.chains.length);
  if (place !== null) data.chains.forEach(([own, caller], at) => (litChains[at] = own === place || litChains[caller]));
  for (const pane of Object.values(panes)) {
    pane.relight();
    const kept = pane.matches.filter((index) => pane.rows[index].mark !== "-");
    if (pane !== origin) pane.reveal(kept.length ? kept : pane.matches);
  }
}

function hold(place, origin, index) {
  light((held = place), origin);
  if (place !== null) origin.moveCursor(index);
  writeAddress();
}

// The address holds the pass and the line, as in `#pass=cse:1&line=model.py:22`.

const stageName = (position) => {
  const { name } = data.stages[position];
  const occurrence = data.stages.slice(0, position).filter((stage) => stage.name === name).length;
  return occurrence ? `${name}:${occurrence}` : name;
};

function writeAddress() {
  const parts = { ...(data.stages.length && { pass: stageName(current) }) };
  if (held !== null) parts.line = data.source[held].name;
  if (!find("#diff").checked) parts.diff = "off";
  if (location.protocol !== "about:") history.replaceState(null, "", `#${new URLSearchParams(parts)}`);
}

function readAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const place = data.source.findIndex((row) => row.name === (parts.get("line") ?? data.failure?.line ?? ""));
  const position = data.stages.findIndex((_, at) => stageName(at) === parts.get("pass"));
  held = place < 0 ? null : place;
  find("#diff").checked = parts.get("diff") !== "off";
  showStage(position >= 0 ? position : data.failure ? data.stages.length - 1 : 0);
}

const signed = (n) => element("span", n > 0 ? "plus" : "minus", n > 0 ? `+${n}` : `−${-n}`);
const asRow = ([text, chain, location]) => ({ text, chain, location: data.locations[location] });

function showStage(position) {
  const stage = data.stages[(current = position)], pane = panes.ir;
  if (!stage) return light(held);
  const lines = data.listings[stage.listing];
  if (stage.changes && find("#diff").checked) {
    const before = data.listings[data.stages[position - 1].listing];
    const kinds = { "+": "added", "-": "removed" };
    pane.show(stage.changes.map(([mark, at]) => ({ ...asRow((mark === "-" ? before : lines)[at]), mark, kind: kinds[mark] })));
  } else {
    pane.show(lines.map(asRow));
  }
  const unchanged = position > 0 && !stage.changes;
  find("#ir h2 span").textContent = `IR after ${stage.name}${unchanged ? " (no change)" : ""}`;
  const buttons = [...document.querySelectorAll("button.stage")];
  buttons.forEach((each, at) => {
    each.setAttribute("aria-current", at === position);
    each.tabIndex = at === position ? 0 : -1;
  });
  const list = find("#stages"), chosen = buttons[position];
  const [box, own] = [list, chosen].map((each) => each.getBoundingClientRect());
  if (own.top < box.top || own.bottom > box.bottom) list.scrollTop += own.top - box.top - box.height / 3;
  if (own.left < box.left || own.right > box.right) list.scrollLeft += own.left - box.left - box.width / 3;
  find("#growth").replaceChildren(...stage.growth.map(([op, n]) => element("div", "", op, signed(n))));
  light(held);
  if (held === null) pane.reveal(pane.rows.flatMap((row, index) => (row.kind && row.chain ? index : [])));
}

function showStages() {
  const steps = [...data.stages, ...data.backEnd];
  const longest = Math.max(...steps.map((step) => step.seconds));
  steps.forEach((step, position) => {
    const isStage = position < data.stages.length, bar = element("span", "bar");
    const count = (wanted) => (step.changes ?? []).filter(([mark]) => mark === wanted).length;
    const churn = [count("+"), -count("-")].filter(Boolean).flatMap((n) => [" ", signed(n)]);
    bar.style.width = `${(100 * step.seconds) / longest}%`;
    const made = element(
      isStage ? "button" : "div",
      isStage ? (position > 0 && !step.changes ? "stage idle" : "stage") : "step",
      element("span", "name", step.name),
      element("span", "time", `${(1000 * step.seconds).toFixed(1)} ms`),
      element("span", "ops", isStage ? `${step.ops} ops` : ""),
      Object.assign(element("span", "churn", ...churn), { title: "lines added and removed" }),
      bar,
    );
    find("#stages").append(made);
    if (!isStage) return;
    made.addEventListener("click", () => (showStage(position), writeAddress()));
    made.addEventListener("keydown", (event) => {
      const direction = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
      const next = document.querySelectorAll("button.stage")[position + direction];
      if (!next) return;
      event.preventDefault();
      next.click();
      next.focus();
    });
  });
  if (data.failure) find("#stages").append(element("div", "step failed", element("span", "name", data.failure.step), "failed"));
}

function showHeader() {
  find("#kernel").textContent = data.kernel;
  find("#facts").append(...data.facts.map(([value, unit]) => element("span", "", element("b", "", value), ` ${unit}`)));
  find("#assembly h2 span").textContent = data.language;
  Object.assign(find("#failure"), { textContent: data.failure?.text, hidden: !data.failure });
  const titles = { source: "Source", ir: "IR", llvm: "LLVM IR", assembly: data.language };
  for (const [id, title] of Object.entries(titles)) {
    const isEmpty = { ir: !data.stages.length, llvm: data.failure, assembly: data.failure }[id];
    const box = Object.assign(element("input", ""), { type: "checkbox", id: `show-${id}`, checked: true });
    box.addEventListener("change", () => (panes[id].section.hidden = !box.checked));
    if (isEmpty) panes[id].section.hidden = true;
    else find("#switches").append(element("label", "", box, ` ${title}`));
  }
}

// A selection of several rows is copied from the data, since rows may be undrawn or removed.
let isCopyingTheStage = false;
document.addEventListener("copy", (event) => {
  const range = getSelection().rangeCount ? getSelection().getRangeAt(0) : null;
  const pane = isCopyingTheStage ? panes.ir : Object.values(panes).find((each) => range?.intersectsNode(each.code));
  const inside = (node) => (!isCopyingTheStage && pane?.code.contains(node) ? pane.indexAt(node) : undefined);
  const [first, last] = [range?.startContainer, range?.endContainer].map(inside);
  if (!pane || (first !== undefined && first === last)) return;
  event.clipboardData.setData("text/plain", pane.text(first, last));
  event.preventDefault();
});

find("#copy").addEventListener("click", (event) => {
  isCopyingTheStage = true; // a notebook's frame may not use `navigator.clipboard`
  event.target.textContent = document.execCommand("copy") ? "copied" : "not copied";
  isCopyingTheStage = false;
  setTimeout(() => (event.target.textContent = "copy"), 1500);
});

showHeader();
panes.source.show(data.source.map((row) => ({ ...row, mark: row.line, kind: row.gap ? "gap" : "" })));
panes.llvm.show(data.llvm.map(asRow));
panes.assembly.show(data.assembly.map(asRow));
showStages();
readAddress();
addEventListener("hashchange", readAddress);
find("#diff").addEventListener("change", () => (showStage(current), writeAddress()));
