//! Fetches pinned sources over git, HTTP and OCI, and caches them. All of it blocks, so it runs on blocking threads.

mod allow;
mod cache;
mod download;
mod fetcher;
mod files;
pub mod forge;
mod git;
mod http;
pub mod login;
mod network;
mod origin;
mod round;
mod vendor;

pub use allow::AllowList;
pub use cache::{Cache, cache_folder};
pub use fetcher::{Fetched, Fetcher};
pub use files::{Archive, Folder, Kind, MAX_FILE, Overlay, Tree, join, refuse_lfs_pointer, split};
pub use git::{Pushed, configure_git, is_local};
pub use http::Http;
pub use network::{error_chain, is_private, parse_address};
pub use origin::{Checkout, Origin, work_tree};
pub use round::{Resolution, Round};
use trueup_core::status::{Problem, Reason};
pub use vendor::Vendor;

pub type Outcome<T> = Result<T, Problem>;

fn fetch_failed(message: impl Into<String>) -> Problem {
    Problem::new(Reason::FetchFailed, message)
}

pub fn render_failed(message: impl Into<String>) -> Problem {
    Problem::new(Reason::RenderFailed, message)
}

/// Reads a file that the configuration names. It is read at each use, so a rotated secret needs no restart.
fn read_configured(file: &std::path::Path) -> Outcome<String> {
    let bytes =
        std::fs::read(file).map_err(|error| fetch_failed(format!("{} cannot be read: {error}", file.display())))?;
    Ok(trueup_core::manifest::yaml::decode(&bytes).trim().into())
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
