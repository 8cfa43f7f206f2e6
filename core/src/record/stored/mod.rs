//! The stored types. They alone decide what the JSON of a record or a request looks like.
//!
//! Every field name and variant name here is stored in clusters, so none may change. A new field needs a default,
//! and is left out while it has that default. If an earlier release would do harm by ignoring the field, a record that
//! has it needs a higher format: see `Storable::format`.
//!
//! Each type converts to and from its in-memory counterpart. The conversions name every field and variant, so the
//! compiler points here when one is added.

mod app;
mod cluster;
mod content;
mod controls;
mod convert;
mod gates;
mod generated;
mod id;
mod request;
mod settings;
mod source;
mod status;
mod waiting;

pub use app::Record;
pub use cluster::ClusterRecord;
pub use content::Content;
pub use controls::Attribution;
pub use request::Request;
