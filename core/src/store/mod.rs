//! What trueup keeps in its state namespace: records, and requests to the holder of the Lease.

mod chunks;
mod heads;
mod mailbox;
mod notified;
mod peer;
mod records;
mod secret;

pub use mailbox::{Mailbox, SigningKey};
pub use notified::NotifiedSecret;
pub use peer::PeerRecords;
pub use records::{Draft, Loaded, Store};
pub use secret::{Head, StoreError};
