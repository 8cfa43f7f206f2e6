//! What trueup keeps in its state namespace: records, and requests to the holder of the Lease.

mod mailbox;
mod records;

pub use mailbox::Mailbox;
pub use records::{Loaded, Store, StoreError};
