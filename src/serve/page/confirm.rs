//! The dialog before a request. It is never refreshed, so what it sends is what was read.

use maud::{Markup, html};
use trueup_core::inspect::Comparison;
use trueup_core::spec::Grant;
use trueup_core::status::count;

use super::compare::differences;
use super::parts::{Place, document, hidden_fields, prose, top};
use super::query::{Asked, View};
use crate::serve::plan::{Action, Plan};

const MAX_LOSSES: usize = 200;

pub fn render(place: Place<'_>, asked: &Asked, plan: &Plan<'_>, comparison: &Comparison) -> Markup {
    let (label, is_lossy) = (asked.action.label(), !plan.losses.is_empty());
    let title = format!("{label}: {} on {}", place.app, place.cluster);
    let main = html! {
        main data-static {
            form id="confirm" method="post" action="request" data-done={ "Done. " (title) } {
                h1 id="question" { (title) }
                (hidden_fields(&place.query(View::Confirm(asked.clone()))))
                input type="hidden" name="basis" value=(plan.shown().to_string());
                @for effect in &plan.effects { p { (prose(effect)) } }
                @if is_lossy {
                    div class="alert" {
                        strong { "This deletes for good, data included:" }
                        ul { @for (what, why) in plan.losses.iter().take(MAX_LOSSES) { li { (what) ": " (prose(why)) } } }
                        @if plan.losses.len() > MAX_LOSSES { p { (count(plan.losses.len() - MAX_LOSSES, "more object")) } }
                    }
                }
                @if plan.change.is_some() { div class="changes" tabindex="0" { (differences(comparison)) } }
                @if matches!(asked.action, Action::Hold | Action::Suspend) {
                    label { "For how long" input name="for" placeholder="Such as 2h. Blank means until it is ended" autocomplete="off"; }
                }
                label { "Reason" input name="reason" maxlength="300" autocomplete="off" autofocus; }
                @if is_lossy && place.may(Grant::Delete) {
                    label { span { "Type " code { (place.app) } " to confirm" } input name="typed" required autocomplete="off" autocapitalize="off"; }
                } @else if is_lossy {
                    p { (prose("So it needs the grant `delete` too.")) }
                }
                p id="refusal" class="alert" role="alert" {}
                div class="actions" {
                    button class="button primary" disabled[is_lossy && !place.may(Grant::Delete)] { (label) }
                    a class="button" data-cancel href=(place.href(View::Summary)) { "Cancel" }
                }
            }
        }
    };
    document("", &title, &top(place.visit), &main)
}
