// The commands that act on a finding, each with a button that copies it.

const COPIED_FOR_MS = 2000;

/** A page that is served without TLS, or inside a frame, may not have the clipboard. The text stays selected then. */
async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return true;
  } catch {
    getSelection().selectAllChildren(code);
    return document.execCommand("copy");
  }
}

function addCopyButton(command) {
  const code = command.querySelector("code");
  const label = `Copy: ${command.querySelector(".action").textContent}`;
  const button = html("button", { type: "button", "aria-label": label, "aria-live": "polite" }, "Copy");
  button.addEventListener("click", async () => {
    fill(button, (await copy(code)) ? "Copied" : "Selected");
    setTimeout(() => fill(button, "Copy"), COPIED_FOR_MS);
  });
  code.after(button);
  return command;
}

function commandSection(model) {
  const item = ([action, line, note, needs]) =>
    addCopyButton(html("li", { class: "command" }, html("span", { class: "action" }, action), html("code", null, line), footnote(note, " ", needs)));
  return model.commands && section("commands", "What to do", html("ul", { class: "commands" }, model.commands.map(item)));
}
