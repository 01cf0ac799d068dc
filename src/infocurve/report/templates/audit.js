// The review: the random sample first, and then the suspects. Users' text is only ever set as textContent.
"use strict";
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const items = new Map(data.items.map((item) => [item.id, item]));
const search = element("search");
const UNSURE = -1, SKIPPED = -2;
const DIGITS = 10, LISTED = 100;

// The answers

// The ledger's answers, which came with the page.
const imported = new Map(data.answered.map((each) => [each.id, each]));
// What was done in this browser, in order, on any page of this ledger. An action has the example's `id`, its
// `label`, the `answer`, the `naming` that numbers those two, `when`, its `cells` in a file, and whether it is `saved`.
let actions = [];
let isStored = true;

function load() {
  try {
    if (isStored) actions = JSON.parse(localStorage.getItem(data.key) ?? "[]");
  } catch {
    isStored = false;
  }
}

function store() {
  try {
    localStorage.setItem(data.key, JSON.stringify(actions));
  } catch {
    isStored = false;
  }
}

const isNew = (action) => action.when > (imported.get(action.id)?.when ?? -1);

// Return a class's number on this page. It is undefined if only another page knows the class.
function classOf(action, number) {
  if (number < 0 || action.naming === data.naming) return number;
  const now = data.renamed[action.naming]?.[number];
  return now >= 0 ? now : undefined;
}

// Return the answer that stands for each id, the latest last.
function answers() {
  const own = actions.filter((action) => action.answer !== SKIPPED && isNew(action)).map((action) => (
    { ...action, label: classOf(action, action.label), answer: classOf(action, action.answer), isOwn: true }));
  const standing = new Map();
  for (const each of [...imported.values(), ...own].sort((a, b) => a.when - b.when)) {
    standing.delete(each.id);
    standing.set(each.id, each);
  }
  return standing;
}

const written = (answer) => (answer === UNSURE ? data.unsure : data.guarded[answer]);
const spoken = (answer) => (answer === UNSURE ? "can't tell" : (data.classes[answer] ?? "another class"));
// Return a row of a file with another answer, and its time.
const withAnswer = ([id, label, , ...rest], answer, when) => [id, label, answer, ...rest.slice(0, -1), `'${new Date(when).toISOString()}`];
const blankRow = ({ row: [id, label, ...rest] }) => [id, label, "", ...rest];

function record(item, answer) {
  load();
  const earlier = answers().get(item.id);
  // An answer is later than the one it replaces, whatever the clock says.
  const when = Math.max(Date.now(), (earlier?.when ?? 0) + 1, (actions.at(-1)?.when ?? 0) + 1);
  const cells = withAnswer(item.row ? blankRow(item) : earlier.cells, written(answer), when);
  actions.push({ id: item.id, label: item.label, answer, naming: data.naming, when, cells, saved: false });
  store();
}

function save() {
  load();
  const standing = answers(), rows = [];
  if (!standing.size) return;
  const updated = (cells, { answer, when }) => withAnswer(cells, written(answer), when);
  for (const { id, cells } of data.answered) {
    const own = standing.get(id);
    rows.push(own.isOwn && own.answer !== undefined ? updated(cells, own) : cells);
  }
  for (const own of [...standing.values()].filter((each) => each.isOwn)) {
    const item = items.get(own.id);
    if (own.answer === undefined) rows.push(own.cells);
    else if (!imported.has(own.id)) rows.push(item?.part === "sample" ? updated(blankRow(item), own) : own.cells);
  }
  const quoted = (cell) => `"${String(cell).replaceAll('"', '""')}"`;
  const lines = [data.header, ...rows].map((row) => row.map(quoted).join(",") + "\r\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  link.download = "checks.csv";
  link.click();
  for (const action of actions) action.saved = true;
  store();
  show();
}

// Which example is shown

let current;
let revisited;  // the id of an example that the person has gone back to

// Return the first example without an answer.
function next(standing) {
  // A skipped example comes back after the rest of its part, and after a second skip, at the very end.
  const skips = new Map();
  for (const { id, answer } of actions) if (answer === SKIPPED) skips.set(id, (skips.get(id) ?? 0) + 1);
  const turn = (item) => {
    const times = skips.get(item.id) ?? 0;
    return times < 2 ? (item.part === "sample" ? 0 : 2) + times : 2 + times;
  };
  const open = data.items.filter((item) => !standing.has(item.id));
  return open.reduce((best, item) => (turn(item) < turn(best) ? item : best), open[0]);
}

// Return an example that has an answer. It may have been asked about on an earlier page only.
function answeredItem(id, standing) {
  const { label } = standing.get(id) ?? {};
  return items.get(id) ?? (standing.has(id) ? { id, label, suggested: label, text: "", picture: "" } : undefined);
}

function goTo(id) {
  revisited = id;
  element("filter").blur();
  search.value = "";
  show();
  if (current && !isOnScreen()) element("card").scrollIntoView();
}

// Go by one step through the earlier answers. After the last comes the next open question.
function step(by) {
  const ids = [...answers().keys()], place = ids.includes(revisited) ? ids.indexOf(revisited) : ids.length;
  goTo(ids[Math.max(place + by, 0)]);
}

function act(answer) {
  if (!current || answer === undefined) return;
  record(current, answer);
  goTo(undefined);
}

// Return the last action, if it can be taken back in sight of its example.
function undoable() {
  const action = actions.at(-1);
  return action && isNew(action) && items.has(action.id) ? action : undefined;
}

function undo() {
  load();
  if (!undoable()) return;
  const { id } = actions.pop();
  store();
  goTo(id);
}

// Return whether at least half of the example, or of the window, shows it.
function isOnScreen() {
  const { top, bottom, height } = element("exhibit").getBoundingClientRect();
  return Math.min(bottom, innerHeight) - Math.max(top, 0) >= Math.min(height, innerHeight) / 2;
}

// Drawing

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function button(text, hint, onclick) {
  const made = Object.assign(document.createElement("button"), { className: "choice", onclick });
  made.append(
    Object.assign(document.createElement("bdi"), { textContent: text }),
    Object.assign(document.createElement("kbd"), { textContent: hint }));
  return made;
}

function show() {
  const standing = answers(), open = next(standing), before = current;
  current = answeredItem(revisited, standing) ?? open;
  const given = standing.get(current?.id);
  showProgress(open, standing);
  listAnswers();
  element("forgetful").hidden = isStored;
  element("card").hidden = element("skip").disabled = element("unsure").disabled = !current;
  element("done").hidden = !!current;
  element("back").disabled = element("save").disabled = !standing.size;
  element("undo").disabled = !undoable();
  element("onward").textContent = given ? "Next" : "Skip";
  element("last").textContent = lastAction();
  if (!current) return;

  element("id").textContent = current.id;
  element("earlier").textContent = given ? `Answered: ${spoken(given.answer)}` : "";
  element("label").textContent = spoken(current.label);
  // A suggestion would sway the answers that measure the rate.
  element("accept").hidden = current.part !== "suspects" || current.suggested === current.label;
  element("suggested").textContent = element("accept").hidden ? "" : spoken(current.suggested);
  if (current !== before) showExhibit();
  listClasses();
}

function showExhibit() {
  const text = element("text");
  element("picture").hidden = !current.picture;
  if (current.picture) element("picture").src = current.picture;
  Object.assign(text, { textContent: current.text, hidden: !current.text, scrollTop: 0 });
  element("nothing").hidden = !!(current.text || current.picture);
}

function showProgress(open, standing) {
  const part = data.items.filter((item) => (open ? item.part === open.part : item.part !== "earlier"));
  const done = part.filter((item) => standing.has(item.id));
  const name = !open ? "Done" : open.part === "sample" ? "Random sample" : "Suspects";
  let progress = `${name}: ${done.length} of ${part.length}`;
  if (open?.part === "suspects" && done.length) {
    const recent = done.slice(-20);
    const wrong = recent.filter((item) => ![item.label, UNSURE].includes(standing.get(item.id).answer));
    progress += `, with ${wrong.length} wrong in the last ${recent.length}`;
  }
  element("progress").textContent = progress;
  Object.assign(element("meter"), { max: part.length || 1, value: done.length });
  const unsaved = [...standing.values()].filter((each) => each.isOwn && !each.saved).length;
  element("unsaved").textContent = unsaved ? `${counted(unsaved, "answer")} not saved` : "";
  element("save").classList.toggle("unsaved", unsaved > 0);
}

function lastAction() {
  const action = undoable();
  if (!action) return "";
  if (action.answer === SKIPPED) return `You skipped ${action.id}.`;
  const item = items.get(action.id), said = `For ${item.id} you said ${spoken(classOf(action, action.answer))}.`;
  return imported.has(item.id) ? said : `${said} The model suggested ${spoken(item.suggested)}.`;
}

// Fill a box with the first of many buttons, and one more that lists the next.
function fill(box, entries, count, buttonOf) {
  const buttons = entries.slice(0, count).map(buttonOf), left = entries.length - count;
  if (left > 0) buttons.push(button(`and ${left.toLocaleString("en")} more`, "", () => fill(box, entries, 4 * count, buttonOf)));
  box.replaceChildren(...buttons);
}

function listAnswers() {
  const standing = [...answers().values()].reverse(), query = folded(element("filter").value);
  element("history").hidden = !standing.length;
  element("count").textContent = `See or change ${counted(standing.length, "answer")}`;
  if (!element("history").open) return;
  const line = (each) => `${each.id}: ${spoken(each.answer)}` + (each.answer === each.label ? "" : ` (labelled ${spoken(each.label)})`);
  const found = standing.filter((each) => folded(line(each)).includes(query));
  fill(element("answers"), found, LISTED, (each) => button(line(each), each.isOwn && !each.saved ? "not saved" : "", () => goTo(each.id)));
}

// Choosing a class

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();
const wordsOf = (text) => text.match(/[\p{L}\p{N}]+/gu) ?? [];
const searchable = data.classes.map(folded);
let matches = [], chosen = 0;

// Return each class's key, if there are few. A digit never answers another class than the one it names or begins.
function digitKeys() {
  if (data.classes.length > DIGITS) return [];
  if (!searchable.some((name) => /\p{N}/u.test(name))) return [..."1234567890"].slice(0, data.classes.length);
  const isOwnKey = (name) => /^\d$/.test(name) && searchable.filter((other) => other.startsWith(name)).length === 1;
  return searchable.map((name) => (isOwnKey(name) ? name : ""));
}
const digits = digitKeys();

// Return the classes that hold every word typed, whatever parts the words, the best fit first.
function matching(typed) {
  const query = folded(typed), words = wordsOf(query), joined = words.join("");
  if (!query) return [...searchable.keys()];
  const fit = (place) => {
    const name = searchable[place], bare = wordsOf(name).join("");
    const ways = [data.classes[place] === typed.trim(), name === query, joined && bare === joined, name.startsWith(query),
      joined && bare.startsWith(joined), name.includes(query), joined && (bare.includes(joined) || words.every((word) => name.includes(word)))];
    return ways.findIndex(Boolean);
  };
  const fits = searchable.map((_, place) => fit(place));
  return [...fits.keys()].filter((place) => fits[place] >= 0).sort((a, b) => fits[a] - fits[b]);
}

function listClasses(choice = 0) {
  const box = element("classes"), given = answers().get(current?.id)?.answer;
  matches = matching(search.value);
  chosen = Math.max(Math.min(choice, matches.length - 1), 0);
  fill(box, matches, chosen + LISTED, (place, rank) => {
    const isChosen = !!search.value && rank === chosen;
    const made = button(data.classes[place], isChosen ? "Enter" : search.value ? "" : (digits[place] ?? ""), () => act(place));
    made.classList.toggle("chosen", isChosen);
    made.classList.toggle("given", place === given);
    return made;
  });
  if (!matches.length) box.append("No class has that name.");
  box.scrollTop = 0;
  box.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
}

// The mouse and the keyboard

const commands = {
  keep: () => act(current?.label),
  accept: () => element("accept").hidden || act(current?.suggested),
  unsure: () => act(UNSURE),
  skip: () => (answers().has(current?.id) ? step(1) : act(SKIPPED)),
  back: () => step(-1),
  undo,
  save,
};
for (const [id, command] of Object.entries(commands)) element(id).addEventListener("click", command);

element("review").addEventListener("click", (event) => {
  const pressed = event.target.closest("button, summary");
  // After a click, Enter should not press the same button again.
  if (event.detail) pressed?.blur();
  // The second click of a double one would fall on the next example, before it was seen.
  if (pressed && event.detail > 1 && pressed.id !== "back") event.stopPropagation();
}, { capture: true });

// Return what a key does. The up and down arrows only ever scroll, or move among a search's matches.
function commandFor(event) {
  if (event.ctrlKey !== event.altKey ? event.ctrlKey : event.metaKey) {
    return { s: save, z: event.target.value ? null : undo }[event.key.toLowerCase()];
  }
  if (event.target === element("filter") || (event.altKey && event.key.length > 1)) return null;
  if (event.key === "Enter" && event.target.closest("button, summary")) return null;
  if (search.value) {
    return {
      Enter: () => folded(search.value) && act(matches[chosen]),
      ArrowDown: () => listClasses(chosen + 1),
      ArrowUp: () => listClasses(chosen - 1),
      Escape: () => { search.value = ""; listClasses(); },
    }[event.key];
  }
  if (event.key && digits.includes(event.key)) return () => act(digits.indexOf(event.key));
  return {
    Enter: event.shiftKey ? commands.accept : commands.keep,
    "?": commands.unsure,
    ArrowRight: commands.skip,
    ArrowLeft: commands.back,
  }[event.key];
}

// Give the focus to what a key that is no command is meant for: a long text to scroll, or the search.
function directFocus(event) {
  const text = element("text");
  if (event.ctrlKey || event.metaKey || event.target === element("filter")) return;
  if (/^(Arrow|Page)(Up|Down)$/.test(event.key) && text.scrollHeight > text.clientHeight && isOnScreen()) text.focus({ preventScroll: true });
  else if (/^\S$/u.test(event.key)) search.focus();
}

addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const command = commandFor(event);
  if (!command) {
    directFocus(event);
  } else if (command !== save && current && !isOnScreen()) {
    // An arrow goes on scrolling. Any other key brings the example into view, and answers nothing.
    if (event.key.startsWith("Arrow")) return;
    event.preventDefault();
    element("card").scrollIntoView();
  } else {
    event.preventDefault();
    if (!event.repeat || /^Arrow(Up|Down)$/.test(event.key)) command();
  }
});
search.addEventListener("input", () => listClasses());
element("filter").addEventListener("input", listAnswers);
element("history").addEventListener("toggle", listAnswers);
element("classes").classList.toggle("many", data.classes.length > DIGITS);

// A local file that turns to its storage too early, even only to listen, now and then gets an empty one from
// Chromium, which is thrown away with all that is written to it. So we wait until the page has been drawn.
// Until then a frame that stays open keeps the page from counting as loaded.
const unfinished = Object.assign(document.createElement("iframe"), { hidden: true });
document.body.appendChild(unfinished).contentDocument.open();
requestAnimationFrame(() => setTimeout(() => {
  addEventListener("storage", () => { load(); show(); });
  load();
  show();
  unfinished.remove();
}, 50));
