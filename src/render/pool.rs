//! Shares resolved pins and the output of Helm and Kustomize between the clusters of a fleet.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use trueup_core::manifest::Digest;
use trueup_core::record::{compress, decompress};

use super::exec::RenderCache;
use crate::source::{Cache, Outcome, Round, locked};

/// Outputs are kept long enough for a commit to prove itself on one cluster and reach the next.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const MAX_KEPT: usize = 8 << 20;

/// A program's compressed output, or None if it failed.
type SharedOutput = Arc<OnceLock<Option<Vec<u8>>>>;

#[derive(Clone, Default)]
pub struct Pool {
    clusters: usize,
    pub round: Arc<Round>,
    outputs: Arc<Mutex<HashMap<Digest, Output>>>,
    pub(super) disk: Option<Arc<RenderCache>>,
}

struct Output {
    printed: SharedOutput,
    made_at: Instant,
    taken_by: BTreeSet<String>,
}

impl Pool {
    /// For a command that only reports, and so may take renders from earlier runs.
    pub fn with_disk(cache: &Cache) -> Self {
        Self { disk: Some(Arc::new(RenderCache::new(cache.clone()))), ..Self::default() }
    }

    /// The pool for the next poll. It keeps the outputs, and resolves followed sources again.
    pub fn renewed(&self, clusters: usize) -> Self {
        locked(&self.outputs).retain(|_, output| output.made_at.elapsed() < KEPT_FOR);
        Self { clusters, outputs: self.outputs.clone(), disk: self.disk.clone(), ..Self::default() }
    }

    /// The output of `run`. It is reused if another cluster has run the same `inputs`, or is running them.
    pub(super) fn output(&self, cluster: &str, inputs: Digest, run: impl Fn() -> Outcome<String>) -> Outcome<String> {
        let Some(printed) = (self.clusters > 1).then(|| self.take(cluster, inputs)).flatten() else { return run() };
        let mut own = None;
        let printed = printed.get_or_init(|| own.insert(run()).as_ref().ok().map(|text| compress(text.as_bytes())));
        own.or_else(|| decompress(printed.as_ref()?).ok().map(Ok)).unwrap_or_else(run)
    }

    /// Each cluster gets a shared output only once, because its second render exists to find the values that are
    /// random.
    fn take(&self, cluster: &str, inputs: Digest) -> Option<SharedOutput> {
        let mut outputs = locked(&self.outputs);
        let size = || outputs.values().filter_map(|it| it.printed.get()?.as_ref()).map(Vec::len).sum::<usize>();
        if !outputs.contains_key(&inputs) && size() > MAX_KEPT {
            outputs.retain(|_, output| output.printed.get().is_none());
        }
        let new = || Output { printed: Arc::default(), made_at: Instant::now(), taken_by: BTreeSet::new() };
        let output = outputs.entry(inputs).or_insert_with(new);
        let printed = output.taken_by.insert(cluster.into()).then(|| output.printed.clone());
        if output.taken_by.len() >= self.clusters {
            outputs.remove(&inputs);
        }
        printed
    }
}

/// Most of a render's time is spent waiting for a server or a program.
const THREADS: usize = 8;
const CLUSTERS_AT_ONCE: usize = 4;

/// In the order of `items`.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (next, results, runtime) = (AtomicUsize::new(0), Mutex::new(Vec::new()), tokio::runtime::Handle::current());
    std::thread::scope(|scope| {
        for _ in 0..THREADS.min(items.len()) {
            scope.spawn(|| {
                let _inside = runtime.enter();
                while let Some((index, item)) =
                    Some(next.fetch_add(1, Ordering::Relaxed)).and_then(|index| Some((index, items.get(index)?)))
                {
                    let result = work(item);
                    locked(&results).push((index, result));
                }
            });
        }
    });
    let mut results = std::mem::take(&mut *locked(&results));
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// For clusters: one's last render overlaps with another's work, and only a few are in memory at once.
pub fn few_at_a_time<'a, T: Sync, R: Send + 'a>(
    items: &'a [T],
    work: impl Fn(&T) -> R + Sync + 'a,
) -> impl Iterator<Item = R> + 'a {
    items.chunks(CLUSTERS_AT_ONCE).flat_map(move |few| in_parallel(few, &work))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::source::render_failed;

    fn numbered_runs(pool: &Pool, asked: &[(&str, &str)]) -> Vec<String> {
        let runs = Cell::new(0);
        let run = || Ok((runs.replace(runs.get() + 1) + 1).to_string());
        asked.iter().map(|(cluster, inputs)| pool.output(cluster, Digest::of(inputs), run).unwrap()).collect()
    }

    #[test]
    fn only_another_cluster_with_the_same_inputs_gets_an_output() {
        let pool = Pool::default().renewed(3);
        let asked = [("a", "x"), ("b", "x"), ("b", "y"), ("a", "x"), ("c", "x")];
        assert_eq!(numbered_runs(&pool, &asked), ["1", "1", "2", "3", "1"]);
        assert_eq!(locked(&pool.outputs).keys().collect::<Vec<_>>(), [&Digest::of(&"y")]);
    }

    #[test]
    fn a_failure_is_not_passed_on() {
        let pool = Pool::default().renewed(2);
        assert!(pool.output("a", Digest::of(&"x"), || Err(render_failed("no helm"))).is_err());
        assert_eq!(numbered_runs(&pool, &[("b", "x")]), ["1"]);
    }
}
