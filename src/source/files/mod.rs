//! One interface to a set of files, and its implementations for folders and archives.

mod archive;
mod folder;
mod overlay;
mod tree;

pub use archive::Archive;
pub use folder::Folder;
pub use overlay::Overlay;
pub use tree::{Kind, MAX_FILE, Store, Tree, check_size, join, refuse_lfs_pointer, split};
