// Record the user's decisions, and keep them in the browser's local storage. Pages and hands are given by number.
//   state.links[page][hand]  true if the page was confirmed for that hand or moved to it, false if it was rejected
//   state.apart[page]        what an earlier round's label file listed under not_with: pages, and hands as {hand}
//   state.names[hand]        the name that the user typed
//   state.added, state.made  how many hands the user has added, and how many changes they have made
const collection = JSON.parse(document.getElementById("collection").textContent);
const given = () => ({ links: structuredClone(collection.links), apart: structuredClone(collection.apart), names: {}, added: 0, made: 0 });
let state = given(), kept = true; // `kept` becomes false if the browser refuses to store anything

function load() {
  try {
    state = JSON.parse(localStorage.getItem(collection.key)) ?? given();
  } catch {
    kept = false;
  }
  render();
}

function save() {
  state.made += 1;
  try {
    localStorage.setItem(collection.key, JSON.stringify(state));
  } catch {
    kept = false;
  }
  render();
}

const allHands = () => Array.from({ length: collection.hands.length + state.added }, (_, hand) => hand);
const nameOf = (hand) => state.names[hand] ?? collection.hands[hand].name;
// Names are compared as in a label file: letter case is ignored, and so are spaces except between digits.
const nameKey = (name) => name.normalize("NFKC").toUpperCase().toLowerCase().replace(/\s+/g, " ").replace(/(?<!\d) | (?!\d)/g, "");
const sameName = (one, other) => nameKey(one) === nameKey(other);
const handsOf = (page, verdict) => Object.keys(state.links[page] ?? {}).filter((hand) => state.links[page][hand] === verdict).map(Number);

// A verdict is true to confirm, false to reject, or undefined to take the decision back.
function decide(page, hand, verdict) {
  const links = (state.links[page] ??= {});
  if (collection.grouped) for (const other of handsOf(page, true)) delete links[other]; // a page can be in only one group
  if (verdict === undefined) delete links[hand];
  else links[hand] = verdict;
  if (verdict) delete state.apart[page];
}

// The choice is the number of a hand, "new" to ask for a name, or "" to undo the move.
function move(page, choice) {
  if (choice === "new") {
    const name = prompt("Name of the new hand")?.trim();
    if (!name) return;
    choice = allHands().find((hand) => sameName(nameOf(hand), name)) ?? collection.hands.length + state.added++;
    state.names[choice] = name;
  }
  state.links[page] = {};
  if (choice !== "") decide(page, choice, true);
}

// Bring the buttons, colours and names up to date with the state.
function render() {
  for (const controls of document.querySelectorAll(".decide")) {
    const { scan, hand } = controls.dataset, verdict = state.links[scan]?.[hand];
    const moved = collection.grouped ? handsOf(scan, true).find((other) => String(other) !== hand) : undefined;
    for (const button of controls.querySelectorAll("button")) button.ariaPressed = verdict === (button.dataset.decide === "confirm");
    controls.querySelector(".verdict").textContent = moved === undefined ? "" : `Moved to ${nameOf(moved)}`;
    controls.querySelector("select")?.replaceChildren(new Option("Move to…", ""));
  }
  for (const coloured of document.querySelectorAll("[data-colour-of]")) {
    const page = coloured.dataset.colourOf, own = coloured.dataset.hand;
    const hand = handsOf(page, true)[0] ?? (state.links[page]?.[own] === false ? "" : own);
    coloured.style.setProperty("--hand", hand === "" ? "#ddd" : collection.colours[hand % collection.colours.length]);
  }
  for (const label of document.querySelectorAll("[data-name-of]")) label.textContent = nameOf(label.dataset.nameOf);
  for (const field of document.querySelectorAll(".hand-name:not(:focus)")) field.value = nameOf(field.dataset.hand);
  const pages = Object.values(state.links).filter((links) => Object.keys(links).length).length;
  const names = Object.values(state.names).filter(Boolean).length, named = names ? ` and ${names} name${names === 1 ? "" : "s"}` : "";
  const where = kept ? "kept in this browser" : "this browser cannot keep them: download them before you leave";
  document.getElementById("tally").textContent = `Decisions on ${pages} page${pages === 1 ? "" : "s"}${named}, ${where}`;
}

// Fill a card's list of hands only when it is opened. Filling hundreds of lists with hundreds of hands is slow.
function listHands({ target }) {
  if (target.dataset?.decide !== "move" || target.length > 1) return;
  target.append(...allHands().map((hand) => new Option(nameOf(hand), hand)), new Option("A new hand…", "new"));
}
document.addEventListener("focusin", listHands);
document.addEventListener("pointerdown", listHands);

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-confirm-all]")) {
    const hand = target.dataset.confirmAll;
    for (const page of collection.hands[hand].pages) if (!Object.keys(state.links[page] ?? {}).length) decide(page, hand, true);
  } else if (target.matches("button[data-decide]")) {
    const { scan, hand } = target.closest(".decide").dataset, verdict = target.dataset.decide === "confirm";
    decide(scan, hand, state.links[scan]?.[hand] === verdict ? undefined : verdict); // a second press takes it back
  } else return;
  save();
});
document.addEventListener("change", ({ target }) => {
  if (target.dataset.decide !== "move") return;
  const choice = target.value;
  move(target.closest(".decide").dataset.scan, choice);
  save();
  listHands({ target });
  target.value = choice === "new" ? "" : choice;
});
document.addEventListener("input", ({ target }) => {
  if (!target.matches(".hand-name")) return;
  state.names[target.dataset.hand] = target.value.trim() || undefined;
  save();
});
addEventListener("storage", ({ key }) => key === collection.key && load()); // the page was changed in another tab
addEventListener("beforeunload", (event) => !kept && state.made && event.preventDefault());
load();
