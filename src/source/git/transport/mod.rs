//! Carries libgit2's protocol over HTTP and SSH. Its own transports cannot use the proxies that downloads use, renew a
//! login, or choose a host key by `knownHostsFile`.

mod context;
mod host_keys;
mod http;
mod ssh;

use std::cell::RefCell;
use std::sync::Arc;

use context::Context;
use git2::transport::Transport;
use git2::{Error, Remote};

use crate::source::http::Http;
use crate::source::{Outcome, locked};

thread_local! {
    /// libgit2 passes a transport no data of the caller's, but makes it on the caller's thread.
    static CONTEXT: RefCell<Option<Arc<Context>>> = const { RefCell::new(None) };
}

fn context() -> Result<Arc<Context>, Error> {
    CONTEXT.with_borrow(Clone::clone).ok_or_else(|| Error::from_str("no connection was expected here"))
}

fn over_http<'a>(remote: &'a Remote<'_>) -> Result<Transport<'a>, Error> {
    Transport::smart(remote, true, http::HttpTransport::new(context()?))
}

fn over_ssh<'a>(remote: &'a Remote<'_>) -> Result<Transport<'a>, Error> {
    Transport::smart(remote, false, ssh::SshTransport(context()?))
}

/// # Safety
/// No other thread may be using libgit2.
pub unsafe fn register() -> Result<(), Error> {
    // SAFETY: the caller guarantees that no other thread uses libgit2.
    unsafe {
        ["http", "https"].into_iter().try_for_each(|scheme| git2::transport::register(scheme, over_http))?;
        ["ssh", "ssh+git", "git+ssh"].into_iter().try_for_each(|scheme| git2::transport::register(scheme, over_ssh))
    }
}

/// Lets `work` reach remotes. If it fails because a transport did, the transport's problem is given.
pub fn using<T>(http: &Arc<Http>, work: impl FnOnce() -> Result<T, Error>) -> Outcome<Result<T, Error>> {
    let context = Arc::new(Context { http: http.clone(), problem: Default::default() });
    let outer = CONTEXT.replace(Some(context.clone()));
    let result = work();
    CONTEXT.set(outer);
    locked(&context.problem).take().filter(|_| result.is_err()).map_or(Ok(result), Err)
}
