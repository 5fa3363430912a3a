// The decisions as a label file for `wrlib group --labels`.
// A group has no identity of its own, so a decision about it is tied to pages that stand for it.
function anchorsOf(hand) {
  const pages = collection.hands[hand]?.pages ?? [];
  if (!collection.grouped) return pages; // those of the query
  const confirmed = pages.find((page) => state.links[page]?.[hand]);
  const typical = confirmed ?? pages.find((page) => !Object.keys(state.links[page] ?? {}).length);
  return typical === undefined ? [] : [typical];
}

function labelRows() {
  const rows = new Map(), joined = new Map();
  const row = (page) => rows.get(+page) ?? rows.set(+page, { apart: new Set(), note: "" }).get(+page);
  const root = (hand) => (joined.has(hand) ? root(joined.get(hand)) : hand);
  // A page that is confirmed for two queries makes them one hand.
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
    // A moved page also leaves its group, or the whole group would follow it.
    const left = collection.grouped && handsOf(page, true).length ? collection.hands.findIndex(({ pages }) => pages.includes(+page)) : -1;
    const joinsOther = left >= 0 && !sameName(nameOf(left), nameOf(handsOf(page, true)[0])) && anchorsOf(left).length;
    for (const hand of [...handsOf(page, false), ...(joinsOther ? [left] : [])]) {
      // If no page is left to stand for the hand, she has taken it apart.
      const others = anchorsOf(hand).length ? anchorsOf(hand) : collection.hands[hand].pages.filter((other) => other !== +page);
      for (const other of others) row(page).apart.add(collection.files[other]);
      row(page).note ||= "rejected";
    }
  }
  const name = (page) => (rows.get(page)?.hand === undefined ? "" : nameOf(root(rows.get(page).hand)));
  for (const [page, others] of Object.entries(state.apart)) {
    // An earlier rejection gives way where she has since joined the two pages.
    for (const other of others) if (!name(other) || !sameName(name(other), name(+page))) row(page).apart.add(collection.files[other]);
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
