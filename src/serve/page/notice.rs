//! Pages that say one thing, and that the script leaves as they are.

use maud::{Markup, html};
use trueup_core::spec::Grant;

use super::parts::{document, prose, sign_out};

fn notice(root: &str, title: &str, content: &Markup) -> Markup {
    let main = html! { main data-static { section id="notice" { h1 { (title) } (content) } } };
    document(root, title, &html! { span class="repository" {} }, &main)
}

fn way_back(root: &str) -> Markup {
    html! { p class="back" { a href={ "./" (root) } { "Show everything" } } }
}

pub fn failure(title: &str, why: &str) -> Markup {
    notice("", title, &html! { p class="why" { (prose(why)) } (way_back("")) })
}

pub fn not_granted(grant: Grant) -> Markup {
    failure("Not granted", &format!("This needs a role with the grant `{}`.", format!("{grant:?}").to_lowercase()))
}

pub fn unknown_path(path: &str) -> Markup {
    let root = "../".repeat(path.matches('/').count().saturating_sub(1).min(64));
    notice(&root, "Not here", &html! { p class="why" { "There is no page at this address." } (way_back(&root)) })
}

fn sign_in_link(label: &str, view: &str) -> Markup {
    html! { p { a id="sign-in" class="button" href={ "login?" (view) } { (label) } } }
}

/// `view` is the query to come back to.
pub fn sign_in(title: &str, view: &str) -> Markup {
    notice("", title, &html! { p class="why" { "Sign in to go on." } (sign_in_link("Sign in", view)) })
}

pub fn sign_in_failed(why: &str, view: &str) -> Markup {
    notice("", "The sign-in failed", &html! { p class="why" { (prose(why)) } (sign_in_link("Try again", view)) })
}

pub fn no_role(name: &str) -> Markup {
    let why = "None of your groups has a role here. Ask for one under `login.roles`, and then sign in again.";
    notice("", "No role", &html! { p class="why" { (prose(why)) } (sign_out(name)) })
}

/// In place of a part that the cluster did not give.
pub fn unread(why: &str) -> Markup {
    html! { p id="unread" class="alert" { strong { "This could not be read. " } (prose(why)) } }
}
