"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children); // a string becomes text, never markup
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
const MOST_COLOURED_LINES = 20000;

function coloured(text, syntax) {
  const parts = [];
  let end = 0;
  for (const match of syntax && text.length < 2000 ? text.matchAll(syntax) : []) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    parts.push(text.slice(end, match.index), element("span", kind, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

// A column of code. A place is the position of a Python line in `data.source`.
class Pane {
  constructor(id) {
    this.id = id;
    this.section = document.getElementById(id);
    this.code = this.section.querySelector(".code");
    this.code.addEventListener("mouseover", (event) => held === null && light(this.placeAt(event), this));
    this.code.addEventListener("mouseleave", () => held === null && light(null, this));
    this.code.addEventListener("click", (event) => {
      const place = this.placeAt(event);
      held = place === held ? null : place;
      light(place, this);
    });
  }

  placeAt(event) {
    return event.target.closest(".row")?.place ?? null;
  }

  clear(size) {
    this.syntax = size > MOST_COLOURED_LINES ? null : SYNTAX[this.id];
    this.byPlace = new Map();
    this.rows = element("div", "rows");
    this.code.replaceChildren(this.rows);
  }

  add([text, places], mark = "", kind = "") {
    const row = element("div", `row ${kind}`, ...coloured(text, this.syntax));
    row.dataset.mark = mark;
    row.place = places[0];
    row.classList.toggle("linked", places.length > 0);
    for (const place of new Set(places)) {
      if (!this.byPlace.has(place)) this.byPlace.set(place, []);
      this.byPlace.get(place).push(row);
    }
    this.rows.append(row);
  }

  show(lines) {
    this.clear(lines.length);
    for (const line of lines) this.add(line);
  }

  reveal(rows) {
    const top = this.code.scrollTop, height = this.code.clientHeight;
    const isSeen = (row) => row.offsetTop >= top && row.offsetTop + row.offsetHeight <= top + height;
    if (rows.length && !rows.some(isSeen)) this.code.scrollTop = rows[0].offsetTop - height / 4;
  }
}

const panes = Object.fromEntries(Object.keys(SYNTAX).map((id) => [id, new Pane(id)]));
let held = null, lit = null, current = 0;

function light(place, origin) {
  for (const pane of Object.values(panes)) {
    for (const row of pane.byPlace.get(lit) ?? []) row.classList.remove("lit");
    const rows = pane.byPlace.get(place) ?? [];
    for (const row of rows) row.classList.add("lit");
    if (pane !== origin && origin) pane.reveal(rows);
  }
  lit = place;
}

function showSource() {
  const pane = panes.source;
  pane.clear(data.source.length);
  data.source.forEach((line, place) => {
    if (line.file) {
      pane.rows.append(Object.assign(element("div", "file", line.file), { title: line.path }));
      return;
    }
    pane.add([line.text, [place]], line.line, line.gap ? "gap" : "");
    for (const remark of line.remarks) pane.rows.append(element("div", "remark", remark));
  });
}

const signed = (n) => element("span", n > 0 ? "plus" : "minus", n > 0 ? `+${n}` : `−${-n}`);

function showStage(position) {
  current = position;
  const stage = data.stages[position], lines = data.listings[stage.listing], pane = panes.ir;
  if (stage.changes && find("#diff").checked) {
    const before = data.listings[data.stages[position - 1].listing];
    pane.clear(stage.changes.length);
    for (const [mark, index] of stage.changes) {
      pane.add((mark === "-" ? before : lines)[index], mark, { "+": "added", "-": "removed" }[mark]);
    }
  } else {
    pane.show(lines);
  }
  const unchanged = position > 0 && !stage.changes;
  find("#ir h2 span").textContent = `IR after ${stage.name}${unchanged ? " (no change)" : ""}`;
  [...find("#stages").children].forEach((button, at) => button.setAttribute("aria-current", at === position));
  find("#growth").replaceChildren(...stage.growth.map(([op, n]) => element("div", "", op, signed(n))));
  light(held);
  const changed = [...pane.code.querySelectorAll(".added.linked, .removed.linked")];
  pane.reveal(pane.byPlace.get(held) ?? changed);
}

function showStages() {
  const longest = Math.max(...data.stages.map((stage) => stage.seconds));
  data.stages.forEach((stage, position) => {
    const count = (wanted) => (stage.changes ?? []).filter(([mark]) => mark === wanted).length;
    const churn = [count("+"), -count("-")].filter(Boolean).flatMap((n) => [" ", signed(n)]);
    const bar = element("span", "bar");
    bar.style.width = `${(100 * stage.seconds) / longest}%`;
    const button = element(
      "button",
      position > 0 && !stage.changes ? "stage idle" : "stage",
      element("span", "name", stage.name),
      element("span", "time", `${(1000 * stage.seconds).toFixed(1)} ms`),
      element("span", "ops", `${stage.ops} ops`),
      Object.assign(element("span", "churn", ...churn), { title: "lines added and removed" }),
      bar,
    );
    button.addEventListener("click", () => showStage(position));
    button.addEventListener("keydown", (event) => {
      const next = { ArrowDown: button.nextSibling, ArrowUp: button.previousSibling }[event.key];
      if (!next) return;
      event.preventDefault();
      next.focus();
      next.click();
    });
    find("#stages").append(button);
  });
}

function showHeader() {
  find("#kernel").textContent = data.kernel;
  const taken = data.resources;
  const facts = [[data.target, ""]];
  if (taken) {
    facts.push([taken.registers, " registers"], [taken.spill_store_bytes, " bytes spilled"]);
    facts.push([taken.stack_bytes, " bytes of stack"], [taken.shared_bytes, " bytes shared"]);
  }
  find("#facts").append(...facts.map(([value, unit]) => element("span", "", element("b", "", value), unit)));
  find("#assembly h2 span").textContent = data.language;
  const titles = { source: "Python", ir: "IR", llvm: "LLVM IR", assembly: data.language };
  for (const [id, title] of Object.entries(titles)) {
    const box = Object.assign(element("input", ""), { type: "checkbox", id: `show-${id}` });
    box.checked = true;
    box.addEventListener("change", () => (panes[id].section.hidden = !box.checked));
    find("#switches").append(element("label", "", box, ` ${title}`));
  }
}

showHeader();
showSource();
panes.llvm.show(data.llvm);
panes.assembly.show(data.assembly);
showStages();
showStage(0);
find("#diff").addEventListener("change", () => showStage(current));
