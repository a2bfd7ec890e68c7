"use strict";
// Sends each image to /explain, and shows the answer, whose markup the service has already escaped.

const byId = (id) => document.getElementById(id);
const [zone, chooser, answers, token] = ["zone", "chooser", "answers", "token"].map(byId);
const MOST_SHOWN = 100;
let last = Promise.resolve();

function note(name, text, bad) {
  const card = byId("note").content.firstElementChild.cloneNode(true);
  card.querySelector("h3").textContent = name;
  card.querySelector("p").textContent = text;
  card.querySelector("p").className = bad ? "bad" : "muted";
  return card;
}

async function explained(file) {
  const body = new FormData();
  body.append("images", file);
  const headers = token ? { Authorization: `Bearer ${token.value.trim()}` } : {};
  try {
    const response = await fetch("explain?format=html", { method: "POST", body, headers });
    const text = await response.text();
    if (response.ok) return new DOMParser().parseFromString(text, "text/html").querySelector("article");
    if (response.status === 401) return note(file.name, "No verdict: the token is missing or wrong.", true);
    const isJson = response.headers.get("Content-Type") === "application/json";
    const cause = isJson ? JSON.parse(text).detail.replace(`${file.name}: `, "") : response.statusText;
    return note(file.name, `No verdict: ${cause}.`, true);
  } catch {
    return note(file.name, "No verdict: the file or the service can't be reached.", true);
  }
}

function judge(files) {
  const cards = [...files].map((file) => {
    const card = note(file.name, "Looking…");
    last = last.then(async () => card.replaceWith(await explained(file))); // one at a time, to leave the queue free
    return card;
  });
  [...answers.children].slice(MOST_SHOWN).forEach((card) => card.remove());
  answers.prepend(...cards);
}

chooser.addEventListener("change", () => {
  judge(chooser.files);
  chooser.value = "";
});
document.addEventListener("paste", (event) => judge(event.clipboardData.files));
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    zone.classList.toggle("over", kind === "dragover");
    if (kind === "drop") judge(event.dataTransfer.files);
  });
}
