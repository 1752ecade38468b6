// The login form.

import { createErrorAlert, createHint } from "../components/widgets.js";
import { logIn } from "../lib/api.js";
import { html, patchChildren } from "../lib/dom.js";

/** @param {string | undefined} reason Why the user has to log in again. @param {() => void} onLoggedIn */
export function renderLoginForm(reason, onLoggedIn) {
  const nameInput = html("input", {
    name: "username",
    autocomplete: "username",
    autocapitalize: "off",
    required: true,
  });
  const passwordInput = html("input", {
    name: "password",
    type: "password",
    autocomplete: "current-password",
    required: true,
  });
  const status = html("div", {}, reason && createErrorAlert(reason));
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    logIn(nameInput.value, passwordInput.value).then(onLoggedIn, (error) =>
      patchChildren(status, createErrorAlert(error)),
    );
  };
  const form = html(
    "form",
    { class: "card", onsubmit },
    html("h1", "brand", html("img", { src: "console/logo.svg", alt: "" }), "Millrace"),
    html("label", {}, "Name", nameInput),
    html("label", {}, "Password", passwordInput),
    status,
    html("button", "primary", "Log in"),
    createHint("No account? On the server's machine, this prints a link that logs you in:"),
    html("pre", "code", "management-cli env console"),
  );
  return html("main", "narrow-page", form);
}
