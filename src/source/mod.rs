//! Fetches pinned sources over git, HTTP and OCI, and caches them. All of it blocks, so it runs on blocking threads.

mod archive;
mod cache;
mod chart_index;
mod credentials;
mod fetcher;
mod folder;
mod git_store;
mod host_keys;
mod http;
mod links;
mod mirror;
mod nagle;
mod oci;
mod origin;
mod signature;
mod tree;
mod vendor;

pub use archive::Archive;
pub use cache::cache_folder;
pub use fetcher::Fetcher;
pub use http::{client as http_client, error_chain};
pub use mirror::{configure_git, is_local};
pub use origin::{Checkout, Origin};
pub use tree::{Kind, Tree, join, split};
use trueup_core::status::{Problem, Reason};
pub use vendor::Vendor;

pub type Outcome<T> = Result<T, Problem>;

fn fetch_failed(message: impl Into<String>) -> Problem {
    Problem::new(Reason::FetchFailed, message)
}

pub fn render_failed(message: impl Into<String>) -> Problem {
    Problem::new(Reason::RenderFailed, message)
}

/// Locks a mutex and ignores poisoning. The data behind these locks stays valid even if a holder panicked.
pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// An address without the password that someone may have typed into it.
pub fn shown(address: &str) -> String {
    match url::Url::parse(address) {
        Ok(mut url) if url.password().is_some() || url.scheme().starts_with("http") && !url.username().is_empty() => {
            let _ = (url.set_password(None), url.set_username(""));
            url.into()
        }
        _ => address.into(),
    }
}
