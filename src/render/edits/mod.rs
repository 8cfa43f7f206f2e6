//! What trueup itself changes in the objects that an app's sources give.

pub mod images;
pub mod restarts;
pub mod stages;
