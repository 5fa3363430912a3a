// Download the decisions as a label file for `wrlib group --labels`.

// Groups are numbered anew in each run, so the file can refer to one only through a page that belongs to it.
// Return the pages that stand for a hand: a confirmed one, or else the most typical one that is still undecided.
function anchorsOf(hand) {
  const pages = collection.hands[hand]?.pages ?? [];
  if (!collection.grouped) return pages; // in a search, the query's own pages
  const confirmed = pages.find((page) => state.links[page]?.[hand]);
  const typical = confirmed ?? pages.find((page) => !Object.keys(state.links[page] ?? {}).length);
  return typical === undefined ? [] : [typical];
}

// Return the file's rows, each with a page's name, its hand, its not_with list and a note.
function labelRows() {
  const rows = new Map(), joined = new Map();
  const row = (page) => rows.get(+page) ?? rows.set(+page, { apart: new Set(), note: "" }).get(+page);
  const root = (hand) => (joined.has(hand) ? root(joined.get(hand)) : hand);
  // If a page is confirmed for two queries, their hands are joined. A name that the user typed is preferred.
  function assign(page, hand, note) {
    const own = row(page), [one, other] = [root(hand), root(own.hand ?? hand)];
    if (one !== other) state.names[one] && !state.names[other] ? joined.set(other, one) : joined.set(one, other);
    own.hand ??= hand;
    own.note ||= note;
  }
  const used = new Set(allHands().filter((hand) => state.names[hand]));
  for (const page of Object.keys(state.links)) {
    for (const hand of handsOf(page, true)) {
      used.add(hand);
      assign(page, hand, !collection.grouped || collection.hands[hand]?.pages.includes(+page) ? "confirmed" : "moved");
    }
  }
  for (const hand of used) for (const page of anchorsOf(hand)) assign(page, hand, collection.grouped ? "stands for its hand" : "query");
  for (const page of Object.keys(state.links)) {
    // A moved page must also be rejected from its old group, or its new name would spread over that group.
    const left = collection.grouped && handsOf(page, true).length ? collection.hands.findIndex(({ pages }) => pages.includes(+page)) : -1;
    const joinsOther = left >= 0 && !sameName(nameOf(left), nameOf(handsOf(page, true)[0])) && anchorsOf(left).length;
    for (const hand of [...handsOf(page, false), ...(joinsOther ? [left] : [])]) {
      // If every page of the group was rejected or moved, none of them may be grouped with the others.
      const others = anchorsOf(hand).length ? anchorsOf(hand) : collection.hands[hand].pages.filter((other) => other !== +page);
      for (const other of others) row(page).apart.add(collection.files[other]);
      row(page).note ||= "rejected";
    }
  }
  const name = (page) => (rows.get(page)?.hand === undefined ? "" : nameOf(root(rows.get(page).hand)));
  for (const [page, entries] of Object.entries(state.apart)) {
    for (const entry of entries) {
      const isHand = entry.hand !== undefined, hand = isHand ? nameOf(root(entry.hand)) : name(entry);
      // Keep the rejections of earlier rounds, unless the user has since given the page that very hand.
      if (!hand || !sameName(hand, name(+page))) row(page).apart.add(isHand ? hand : collection.files[entry]);
    }
  }
  return [...rows].sort(([a], [b]) => a - b).map(([page, { apart, note }]) => [collection.files[page], name(page), [...apart].join(" | "), note]);
}

document.getElementById("download").onclick = () => {
  const rows = labelRows();
  if (!rows.length) return alert("There is nothing to download yet: confirm or reject a page, or name a hand.");
  // The apostrophe keeps a spreadsheet from running text as a formula, and wrlib takes it off again.
  const cell = (text) => `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const text = ["\ufefffile,hand,not_with,decision", ...rows.map((row) => row.map(cell).join(",")), ""].join("\n");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "decisions.csv" }).click();
};
