//! What is known of a generator's names before its items are.

use crate::spec::scalars::AppName;

#[derive(Clone, Debug)]
pub struct Naming {
    pub generator: AppName,
    /// What each of its apps' names starts and ends with.
    pub prefix: String,
    pub suffix: String,
}

impl Naming {
    /// `template` is a name with references in it, such as `web-${each.name}`.
    pub fn new(generator: &AppName, template: &str) -> Self {
        let prefix = template.split("${").next().unwrap_or_default().into();
        let suffix = template.rsplit_once('}').map_or("", |(_, suffix)| suffix).into();
        Self { generator: generator.clone(), prefix, suffix }
    }

    pub fn could_give(&self, name: &str) -> bool {
        name.strip_prefix(&self.prefix).is_some_and(|rest| rest.ends_with(&self.suffix))
    }
}
