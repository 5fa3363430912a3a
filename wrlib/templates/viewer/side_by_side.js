// The dialog that shows a card's scan enlarged, beside any other scan.
const dialog = document.getElementById("side-by-side");
const beside = document.getElementById("beside");
const cards = [...document.querySelectorAll(".card")];
const cardOf = new Map(cards.map((card) => [card.dataset.scan, card]));
const folios = [...document.querySelectorAll(".strip [data-open]")].map((button) => cardOf.get(button.dataset.open));
let current, sequence; // the card that is open, and the cards that Previous and Next step through

// Show a card's scan on the left (place 0) or on the right (place 1).
function layOut(card, place) {
  const figure = card.querySelector(".leaf").cloneNode(true);
  const pair = dialog.querySelector(".pair");
  pair.children[place] ? pair.children[place].replaceWith(figure) : pair.append(figure);
  if (!figure.querySelector(".view")) return;
  const viewer = new Viewer(figure);
  viewer.show(viewer.whole);
  return viewer;
}

function openCard(card, among, word) {
  [current, sequence] = [card, among];
  if (!beside.length) beside.append(...cards.map((other) => new Option(other.querySelector(".name").textContent, other.dataset.scan)));
  if (!dialog.open && window === top) history.pushState({ isDialog: true }, "");
  if (!dialog.open) dialog.showModal();
  beside.value = cardOf.has(card.dataset.beside) ? card.dataset.beside : card.dataset.scan;
  layOut(card, 0)?.showWord(word);
  layOut(cardOf.get(beside.value), 1);
  dialog.querySelector(".controls").replaceChildren(...[...card.children].slice(1).map((part) => part.cloneNode(true)));
}

const step = (by) => openCard(sequence.at((sequence.indexOf(current) + by) % sequence.length), sequence);
dialog.querySelector("[data-do=previous]").onclick = () => step(-1);
dialog.querySelector("[data-do=next]").onclick = () => step(1);
dialog.querySelector("[data-do=close]").onclick = () => dialog.close();
// The dialog is an entry of the browser's history, so that a phone's Back button closes it and stays on the page.
addEventListener("popstate", () => dialog.close());
dialog.onclose = () => {
  if (dialog.open || !history.state?.isDialog) return;
  history.replaceState(null, ""); // Going back takes a moment, and a second close meanwhile must not go back again.
  history.back();
};
beside.onchange = () => layOut(cardOf.get(beside.value), 1);

for (const card of cards.filter((card) => card.querySelector(".view"))) {
  const view = card.querySelector(".view");
  view.onclick = () => openCard(card, cards);
  view.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    openCard(card, cards);
  };
}
for (const button of document.querySelectorAll("[data-open]")) {
  button.onclick = () => openCard(cardOf.get(button.dataset.open), button.dataset.word ? cards : folios, button.dataset.word);
}
// Inside a notebook, a link to a part of this page would load the notebook's own address.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.onclick = (event) => {
    event.preventDefault();
    document.getElementById(link.getAttribute("href").slice(1)).focus();
  };
}
