"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const sets = all("tbody[data-facts]").map((body) => ({ body, facts: JSON.parse(body.dataset.facts) }));
const filters = all("select[name]");
const tool = document.getElementById("tool");

for (const span of all(".address")) {
  const url = new URL(span.dataset.folder ? `${span.dataset.folder}/` : ".", location.href);
  url.username = url.password = "";
  // Nothing may be left that a shell would act on.
  span.textContent = url.href.replace(/[!$&'()*;|^]/g, (c) => `%${c.charCodeAt(0).toString(16).toUpperCase()}`);
}

function chooseGpu(body, gpu) {
  for (const chip of all(".chip", body)) chip.setAttribute("aria-pressed", chip.textContent === gpu);
  for (const mark of all(".gpu", body)) mark.textContent = gpu;
}

function update(event) {
  // A GPU that was clicked in a row stays chosen until the GPU filter itself changes.
  const gpu = event?.target.name === "gpu" ? event.target.value : "";
  for (const { body, facts } of sets) {
    // A set that names no GPU may well run on the chosen one.
    const fits = ({ name, value }) => !value || !facts[name].length || facts[name].includes(value);
    body.hidden = !filters.every(fits);
    if (facts.gpu.includes(gpu)) chooseGpu(body, gpu);
  }
  for (const command of all(".command")) command.hidden = command.dataset.tool !== tool.value;
  const shown = sets.filter(({ body }) => !body.hidden).length;
  document.getElementById("count").textContent = `${shown} of ${sets.length} sets`;
}

for (const select of filters) {
  const values = [...new Set(sets.flatMap(({ facts }) => facts[select.name]))];
  if (select.name !== "sdk") values.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  select.append(new Option("any", ""), ...values.map((value) => new Option(value)));
  if (select.name === "torch") select.parentElement.hidden = !values.length;
}

for (const { body, facts } of sets) {
  chooseGpu(body, facts.gpu[0]);
  for (const chip of all(".chip", body)) chip.addEventListener("click", () => chooseGpu(body, chip.textContent));
}

// Browsers offer the clipboard only to secure pages; elsewhere, a click selects the whole command.
for (const command of navigator.clipboard ? all(".command") : []) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(command.firstChild.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  command.append(button);
}

document.getElementById("filters").addEventListener("change", update);
document.getElementById("filters").hidden = !sets.length;
update();
