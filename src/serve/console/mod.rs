//! The page's listener: who is asking, what they are shown, and what they ask for.

mod api;
mod oidc;
mod poll;
mod reading;
mod replies;
mod requests;
mod routes;
mod session;
mod sign_in;
mod views;

pub use routes::console;
pub use session::signing_key;
