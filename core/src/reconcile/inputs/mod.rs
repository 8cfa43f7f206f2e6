//! What keeps the world current: renders, watches, discovery, stored records, other clusters and people's requests.

mod discovery;
mod inbox;
mod peers;
mod readers;
mod records;
mod renders;
mod scopes;
mod watches;

pub use discovery::Discovery;
pub use inbox::Inbox;
pub use peers::Peers;
pub use records::Records;
pub use renders::Renders;
pub use scopes::{Scope, absorb_watch_event, has_listed_shared_kinds};
pub use watches::Watches;
