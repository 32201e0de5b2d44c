// Signs a person in at the operator's OpenID issuer. Only the tab that began an attempt can end it.

import { post, signIn } from "./host.js";
import { card, make, note } from "./parts.js";

const redirect_uri = `${location.origin}/`;

export function signInCard() {
  const failure = note();
  async function begin() {
    try {
      const { url, verifier, state } = await post("sign-in", { redirect_uri });
      sessionStorage.setItem("attempt", JSON.stringify({ verifier, state, page: location.hash }));
      location.assign(url);
    } catch (error) {
      failure.textContent = error.message;
    }
  }
  return card("Sign in", make("button", { id: "sign-in", onclick: begin }, "Sign in with your organization"), failure);
}

export async function endSignIn() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const attempt = JSON.parse(sessionStorage.getItem("attempt"));
  sessionStorage.removeItem("attempt");
  history.replaceState(null, "", `/${attempt?.page || "#/escalations"}`);
  if (attempt?.state !== answer.get("state")) throw new Error("This sign-in was not begun in this tab. Reload, and sign in again.");
  if (!answer.has("code")) throw new Error("The issuer has not signed you in. Reload, and sign in again.");
  signIn((await post("sign-in", { redirect_uri, code: answer.get("code"), verifier: attempt.verifier })).token);
}
