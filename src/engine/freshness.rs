//! Whether a commit has changed an app.

use trueup_core::manifest::Digest;
use trueup_core::reconcile::{Freshness, KnownApp, Unrendered};

use crate::render::Renderer;

/// Compares an app with the commit. None means that its content and settings are unchanged.
pub fn examine(renderer: &Renderer, known: &KnownApp) -> Option<Freshness> {
    // Even reading a tenant's spec may be slow, so that is left to its render.
    if renderer.cluster.is_tenant(&known.name) {
        return Some(Freshness::Stale { unless_moved: known.content.clone(), is_remote: true });
    }
    let spec = match renderer.spec(&known.name) {
        Ok(spec) => spec,
        Err(problem) => {
            let inputs = renderer.inputs(&known.name, known.content.as_deref());
            return Some(Freshness::Faulty(Unrendered { problem, inputs }));
        }
    };
    let is_remote = spec.sources.iter().any(|source| source.remote.is_some());
    Some(match known.content.clone().filter(|content| renderer.is_fresh(&known.name, &spec, content)) {
        Some(content) if content.follows_a_source() => {
            Freshness::Stale { unless_moved: Some(content), is_remote: true }
        }
        Some(_) if known.settings == Some(Digest::of(&spec.settings)) => return None,
        Some(content) => Freshness::Fresh(content, Box::new(spec.settings)),
        None => Freshness::Stale { unless_moved: None, is_remote },
    })
}
