// The user's decisions on the page of hands. `pages` has an entry for every page of the index, which becomes its row of
// the label file: its `hand` (a number, or 0 for none), its `decision`, what it must stay `apart` from, and the `line`
// of a change if the user gave one. `names` has the names that the user gave, by the hand's number.
const collection = JSON.parse(document.getElementById("collection").textContent);
const given = collection.pages;
let pages, names, overruled;
let seen; // by row, the decisions that this browser knows of: those that it was given, and those that it downloaded

// Names are compared as in a label file: letter case is ignored, and so are spaces except between digits.
const nameKey = (name) => name.normalize("NFKC").toUpperCase().toLowerCase().replace(/\s+/g, " ").replace(/(?<!\d) | (?!\d)/g, "");
const automaticNumber = (name) => +(nameKey(name).match(/^hand([1-9]\d{0,8})$/)?.[1] ?? 0);
const typedName = (hand, among = names) => among[hand] || (hand ? `hand ${hand}` : "");
const ownName = (hand) => (names[hand] && !automaticNumber(names[hand]) ? names[hand] : "");
const nameOf = (hand) => ownName(hand) || typedName(hand, {});
const colourOf = (hand) => (hand > 0 ? colours[(hand - 1) % colours.length] : hand ? "#777" : "#ddd");
const isFirm = ({ decision }) => decision !== "proposed" && decision !== "named";
const allHands = () => [...new Set([...given, ...pages].map(({ hand }) => hand))].filter(Boolean).sort((a, b) => a - b);
const newHand = () => 1 + [...allHands(), ...Object.keys(names)].reduce((most, hand) => Math.max(most, hand, automaticNumber(typedName(hand))), 0);

// Return the number under which each hand goes on. Hands of one name are joined, and "hand 2" means hand 2.
function joinedHands() {
  const first = new Map(), hands = allHands();
  const keepsName = (hand) => collection.names[hand] === names[hand];
  for (const hand of [...hands.filter(keepsName), ...hands]) if (!first.has(nameKey(ownName(hand)))) first.set(nameKey(ownName(hand)), hand);
  const byName = (hand) => (ownName(hand) && first.get(nameKey(ownName(hand)))) || hand;
  return new Map([[0, 0], ...hands.map((hand) => [hand, byName(automaticNumber(typedName(hand)) || hand)])]);
}

function decisionOf(page) {
  if (isFirm(page)) return page.decision;
  if (!names[page.hand] || automaticNumber(names[page.hand]) === page.hand) return "proposed";
  return names[page.hand] === collection.names[page.hand] ? page.decision : "named";
}

// What was decided on a page, in terms that do not depend on the hands' numbers.
const signature = (decision, name, line) => (decision === "proposed" && !line ? "" : [decision, nameKey(name), line].join("|"));
const givenSignature = ({ decision, hand, line }) => signature(decision, typedName(hand, collection.names), line);

function isChanged(row) {
  const [now, was] = [pages[row], given[row]];
  return now.hand !== was.hand || now.line !== was.line || decisionOf(now) !== was.decision || typedName(now.hand) !== typedName(was.hand, collection.names);
}

// The browser keeps only what differs from the page as wrlib wrote it, with each scan's name and fingerprint. So
// the decisions outlast a new grouping, and apply to the same scans in it.
function save() {
  const changed = pages.flatMap((page, row) => {
    if (!isChanged(row)) return [];
    const known = [...(seen[row] ??= new Set()).add(givenSignature(given[row]))];
    return [{ then: row, hand: page.hand, decision: page.decision, line: page.line, rejected: page.rejected, known }];
  });
  keep(collection.key, { changed, names, namesGiven: collection.names, scans: given.map(({ file, fingerprint, hand }) => ({ file, fingerprint, hand })) });
  overruled = 0;
  render();
}

// Return the row that each of the `scans` of an earlier page has now. It may have been renamed, or scanned again. But if
// most are gone, the folder now holds another manuscript, whose files may well have the same names.
function rowsNow(scans) {
  const rowBy = (cell) => new Map(given.map((page, row) => [page[cell], row]));
  const [byFile, byPrint] = [rowBy("file"), rowBy("fingerprint")];
  const isSame = 2 * scans.filter(({ fingerprint }) => byPrint.has(fingerprint)).length > scans.length;
  return scans.map(({ file, fingerprint }) => {
    if (given[byFile.get(file)]?.fingerprint === fingerprint) return byFile.get(file);
    return byPrint.get(fingerprint) ?? (isSame ? byFile.get(file) : undefined);
  });
}

function load() {
  const kept = recall(collection.key) ?? { changed: [], scans: [] }, rows = rowsNow(kept.scans);
  [pages, names, seen, overruled] = [structuredClone(given), { ...collection.names }, {}, 0];
  // The hands may have other numbers now. Each old one goes on as the hand with which it shares the most pages.
  const shared = new Map(), numbers = new Map([[0, 0]]), taken = new Set([0]);
  for (const [then, { hand }] of kept.scans.entries()) {
    const both = `${hand} ${given[rows[then]]?.hand ?? 0}`;
    shared.set(both, (shared.get(both) ?? 0) + 1);
  }
  for (const [old, now] of [...shared].sort((a, b) => b[1] - a[1]).map(([both]) => both.split(" ").map(Number))) {
    if (!numbers.has(old) && !taken.has(now)) taken.add(numbers.set(old, now).get(old));
  }
  function handNow(old) {
    const name = nameKey(typedName(old, kept.names)), hands = numbers.has(old) ? [] : allHands();
    const same = hands.find((hand) => kept.names[old] && nameKey(typedName(hand)) === name);
    if (!numbers.has(old)) numbers.set(old, same ?? (hands.includes(old) || names[old] ? newHand() : old));
    return numbers.get(old);
  }
  for (const { then, hand, decision, line, rejected, known } of kept.changed) {
    if (rows[then] === undefined) continue;
    const row = rows[then], was = givenSignature(given[row]);
    // The label file has the last word if it says something that this browser has never seen.
    if (was && !known.includes(was)) {
      overruled += 1;
      continue;
    }
    const now = handNow(hand);
    // A name that a label file has given since gives way only to a renaming of that very hand's pages.
    const isRenamed = kept.names[hand] !== kept.namesGiven[hand], isNamedSince = collection.names[now] && collection.names[now] !== kept.namesGiven[hand];
    const isOwnPage = given[row].hand === now;
    if (now && (isRenamed ? !isNamedSince || isOwnPage : !taken.has(now) && !collection.names[now])) names[now] = kept.names[hand];
    if (now && !isFirm({ decision }) && !isFirm(given[row])) Object.assign(pages[row], { hand: now, line });
    else place(row, now, decision, rejected && numbers.get(rejected)).line = line;
    seen[row] = new Set(known);
  }
  render();
}

// Put a page into a hand, or with 0 into none. `rejected` is the hand that the user has taken it out of.
function place(row, hand, decision, rejected) {
  return Object.assign(pages[row], { hand, decision, rejected });
}

// Return each page's hand after the joins, and the pages that two hands share.
function outcome() {
  const joined = joinedHands(), hands = pages.map(({ hand }) => joined.get(hand)), lines = pages.map(({ line }) => line);
  const standing = Object.fromEntries(Object.entries(collection.proposed).filter(([row]) => pages[row].decision !== "rejected"));
  const splits = new Map(collection.books.flatMap((book) => [...splitPages(book, hands, standing, lines)]));
  return { joined, hands, splits };
}

// Bring the buttons, colours, names and entries up to date.
function render() {
  const { joined, hands, splits } = outcome(), used = [...new Set(hands)].filter(ownName);
  const takenLetters = new Set(used.map((hand) => nameKey(ownName(hand)).replace(/^hand/, "")));
  const titleOf = (hand) => (hand > 0 ? ownName(hand) || `Hand ${takenLetters.has(letters(hand).toLowerCase()) ? hand : letters(hand)}` : hand ? "Another hand" : "Not assigned");
  for (const controls of document.querySelectorAll(".decide")) {
    const row = +controls.dataset.row, page = pages[row], split = splits.get(row), part = (selector) => controls.querySelector(selector);
    const isHere = page.hand === given[row].hand, name = nameOf(hands[row]);
    for (const button of controls.querySelectorAll("[aria-pressed]")) {
      button.ariaPressed = button.dataset.decide === "confirm" ? isHere && isFirm(page) : page.decision === "rejected";
    }
    const refused = notWith(row, joined, hands).join(", ");
    const own = { confirmed: `Yours: ${name}.`, moved: `Yours: moved to ${name}.`, rejected: "Yours: rejected." }[page.decision];
    part(".decided").textContent = [own ?? (isHere ? "" : `In ${name}.`), refused && `Not with ${refused}.`].join(" ").trim();
    part("[data-decide=undo]").hidden = isHere && page.decision === given[row].decision && page.line === given[row].line;
    part("select").replaceChildren(new Option("Move to…", ""));
    if (!part(".line")) continue;
    part(".line").classList.toggle("in-use", Boolean(split || page.line));
    if (!part("input").matches(":focus")) part("input").value = page.line || split?.line || "";
    const inText = (hand) => (hand > 0 ? nameOf(hand) : "another hand");
    part(".shared").textContent = split ? `${inText(split.upper)} gives way to ${inText(split.lower)} at line ${split.line}${page.line ? ", as you said" : ""}.` : "";
  }
  for (const coloured of document.querySelectorAll("[data-colour-of]")) {
    const row = +coloured.dataset.colourOf;
    coloured.style.setProperty("--hand", colourOf(splits.get(row)?.upper ?? hands[row]));
    coloured.style.setProperty("--lower", colourOf(splits.get(row)?.lower ?? hands[row]));
    coloured.classList.toggle("settled", isFirm(pages[row]));
  }
  for (const [number, list] of document.querySelectorAll(".entry").entries()) {
    list.replaceChildren(...catalogueEntry(collection.books[number], hands, splits).map(([hand, text]) => {
      const item = Object.assign(document.createElement("li"), { textContent: `${titleOf(hand)}, ${text}` });
      item.style.setProperty("--hand", colourOf(hand));
      return item;
    }));
  }
  for (const label of document.querySelectorAll("[data-name-of]")) label.textContent = nameOf(joined.get(+label.dataset.nameOf));
  for (const label of document.querySelectorAll("[data-title-of]")) {
    const hand = joined.get(+label.dataset.titleOf);
    label.textContent = ownName(hand) ? "" : ` (${titleOf(hand)})`;
  }
  const [sizes, sizesBefore] = [hands, given.map(({ hand }) => hand)].map((all) => all.reduce((counts, hand) => counts.set(hand, (counts.get(hand) ?? 0) + 1), new Map()));
  for (const label of document.querySelectorAll("[data-count-of]")) {
    const hand = +label.dataset.countOf, size = sizes.get(joined.get(hand)) ?? 0;
    label.textContent = size === sizesBefore.get(hand) ? "" : `, and ${size} after your decisions`;
  }
  for (const swatch of document.querySelectorAll(".swatch")) swatch.style.setProperty("--hand", colourOf(joined.get(+swatch.dataset.hand)));
  for (const field of document.querySelectorAll(".hand-name:not(:focus)")) field.value = names[field.dataset.hand] ?? "";
  const more = overruled ? `. On ${counted(overruled, "page")} the label file overrules what you decided here` : "";
  showTally(pages.filter((page) => isFirm(page) || page.line).length, used.length, more);
  document.getElementById("forget").hidden = !pages.some((_, row) => isChanged(row));
}

// Return the names of what a page must not join, without those that the user has since joined it to.
function notWith(row, joined, hands) {
  const { apart, rejected } = pages[row];
  const refused = [...apart.map(({ hand }) => hand), rejected].map((hand) => joined.get(hand)).filter((hand) => hand && hand !== hands[row]);
  const files = apart.filter(({ name, rows }) => name && !(hands[row] && rows.some((other) => other !== row && hands[other] === hands[row])));
  const listed = (hand) => (nameOf(hand).includes("|") ? `hand ${hand}` : nameOf(hand)); // a bar separates the names
  return [...new Set([...refused.filter((hand) => hands.includes(hand)).map(listed), ...files.map(({ name }) => name)])];
}

// The label file lists every page with its hand as it is shown, so that the next run changes none of them.
document.getElementById("download").onclick = () => {
  const { joined, hands, splits } = outcome();
  const rows = collection.order.map((row) => {
    const page = pages[row], [name, decision] = [nameOf(hands[row]), decisionOf(page)];
    (seen[row] ??= new Set()).add(signature(decision, name, page.line));
    return [page.file, name, notWith(row, joined, hands).join(" | "), page.line || (splits.get(row)?.line ?? ""), decision, hands[row] || "", page.fingerprint];
  });
  save();
  downloadTable("file,hand,not_with,change_at_line,decision,hand_number,fingerprint", rows);
};

document.getElementById("forget").onclick = () => {
  if (!confirm("Take back all that you have decided since wrlib wrote this page?")) return;
  [pages, names] = [structuredClone(given), { ...collection.names }];
  save();
};

// Fill a card's list of hands only when it is opened. Filling hundreds of lists with hundreds of hands is slow.
function listHands({ target }) {
  if (target.dataset?.decide !== "move" || target.length > 1) return;
  const options = new Map(allHands().map((hand) => [nameKey(typedName(hand)), new Option(typedName(hand), hand)]));
  target.append(...options.values(), new Option("A new hand…", "new"));
}
document.addEventListener("focusin", listHands);
document.addEventListener("pointerdown", listHands);

document.addEventListener("click", ({ target }) => {
  const row = +target.closest(".decide")?.dataset.row, action = target.matches("button") && target.dataset.decide;
  if (target.matches("[data-confirm-all]")) {
    for (const page of pages) if (page.hand === +target.dataset.confirmAll && !isFirm(page)) page.decision = "confirmed";
  } else if (action === "undo") pages[row] = structuredClone(given[row]);
  else if (action && target.ariaPressed === "true") place(row, given[row].hand, isFirm(given[row]) ? "proposed" : given[row].decision);
  else if (action === "confirm") place(row, given[row].hand, "confirmed");
  else if (action === "reject") place(row, 0, "rejected", given[row].hand);
  else return;
  save();
});
document.addEventListener("change", ({ target }) => {
  if (target.dataset.decide !== "move" || !target.value) return;
  const row = +target.closest(".decide").dataset.row, choice = target.value;
  const name = choice === "new" ? prompt("Name of the new hand", `hand ${newHand()}`)?.trim() : typedName(+choice);
  if (name) {
    const known = +choice || allHands().find((hand) => nameKey(typedName(hand)) === nameKey(name)), hand = known || automaticNumber(name) || newHand();
    if (!known && !automaticNumber(name)) names[hand] = name;
    place(row, hand, hand === given[row].hand ? "confirmed" : "moved");
  }
  save();
  listHands({ target });
  target.value = choice === "new" ? "" : choice;
});
document.addEventListener("input", ({ target }) => {
  if (target.matches(".hand-name")) names[target.dataset.hand] = target.value.trim() || undefined;
  else if (target.matches(".line input") && target.validity.valid) {
    // To empty the field leaves the page to one hand, and to type wrlib's own line decides nothing.
    const row = +target.closest(".decide").dataset.row, proposal = collection.proposed[row]?.line;
    const line = +target.value || (proposal ? 1 : 0);
    pages[row].line = line === proposal ? 0 : line;
  } else return;
  save();
});
addEventListener("storage", load); // the page was changed in another tab
load();
