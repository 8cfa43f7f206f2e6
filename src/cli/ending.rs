/// How a command that did its job ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Well,
    /// An app is not Healthy, or there is a difference or a fault.
    Unwell,
    Interrupted,
}

impl Ending {
    pub fn of(is_well: bool) -> Self {
        if is_well { Self::Well } else { Self::Unwell }
    }
}
