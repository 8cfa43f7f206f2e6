//! Asks forges and teams' repositories for their lists, beside the reconciler, and keeps the answers.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinSet, spawn_blocking};
use trueup_core::manifest::Digest;
use trueup_core::reconcile::{App, World};
use trueup_core::spec::{AppName, PullRequest};

use crate::repository::{Answer, Cluster, Listing};
use crate::source::{Fetcher, Outcome, Round};

/// Limits concurrent listings across all clusters. Generators that failed last time use the second semaphore, so that
/// servers which hang cannot take every permit.
static PERMITS: LazyLock<[Semaphore; 2]> = LazyLock::new(|| [Semaphore::new(16), Semaphore::new(8)]);

pub struct Reply {
    generator: AppName,
    question: Digest,
    listing: Outcome<Listing>,
}

#[derive(Default)]
struct GeneratorState {
    question: Digest,
    answer: Answer,
    is_under_way: bool,
    /// The generator is to be asked again, even if a request is under way: that answer may be from before a push.
    is_due: bool,
}

#[derive(Default)]
pub struct Generators {
    asked: BTreeMap<AppName, GeneratorState>,
    pub replies: JoinSet<Result<Reply, JoinError>>,
}

fn running_pull_requests(world: &World, generator: &AppName) -> Vec<PullRequest> {
    let own = world.generators_by_app().into_iter().filter(|(_, it)| it.as_ref() == Some(generator));
    own.filter_map(|(app, _)| world.generated(&app)?.pull_request.clone()).collect()
}

impl Generators {
    /// Makes each of the cluster's generators due, and drops the answer of any whose question has changed.
    pub fn renew(&mut self, cluster: &Cluster) {
        let mut earlier = std::mem::take(&mut self.asked);
        for (name, question) in cluster.generators.iter().filter_map(|it| Some((it.name(), it.question()?))) {
            let known = earlier.remove(name).filter(|asked| asked.question == question);
            self.asked.insert(name.clone(), GeneratorState { question, is_due: true, ..known.unwrap_or_default() });
        }
    }

    pub fn ask(&mut self, cluster: &Cluster, world: &World, fetcher: &Arc<Fetcher>, round: &Arc<Round>) {
        for generator in &cluster.generators {
            let Some(asked) = self.asked.get_mut(generator.name()).filter(|it| it.is_due && !it.is_under_way) else {
                continue;
            };
            (asked.is_due, asked.is_under_way) = (false, true);
            let (generator, cluster, fetcher, round) =
                (generator.clone(), cluster.name.clone(), fetcher.clone(), round.clone());
            let (question, Answer { listing: last, failure }) = (asked.question, asked.answer.clone());
            let running = running_pull_requests(world, generator.name());
            self.replies.spawn(async move {
                let _permit = PERMITS[usize::from(failure.is_some())].acquire().await;
                spawn_blocking(move || {
                    let listing = generator.list(&cluster, last, &running, &fetcher, &round);
                    Reply { generator: generator.name().clone(), question, listing }
                })
                .await
            });
        }
    }

    /// Gives whether the cluster's apps may have changed.
    pub fn take(&mut self, reply: Reply) -> bool {
        let Some(asked) = self.asked.get_mut(&reply.generator).filter(|it| it.question == reply.question) else {
            return false;
        };
        let version = |answer: &Answer| (answer.listing.as_ref().map(Listing::version), answer.failure.clone());
        let before = version(&asked.answer);
        match reply.listing {
            Ok(listing) => asked.answer = Answer { listing: Some(listing), failure: None },
            Err(mut problem) => {
                // The usual hint for a download offers `vendor`, which keeps no list.
                problem.hint.take_if(|hint| hint.contains("trueup vendor"));
                problem.hint.get_or_insert("its apps stay as they are, and it is asked again at each poll".into());
                asked.answer.failure = Some(problem.bounded());
            }
        }
        asked.is_under_way = false;
        before != version(&asked.answer)
    }

    /// The cluster with the apps that have been listed so far.
    pub fn complete(&self, cluster: &Arc<Cluster>, world: &World) -> Arc<Cluster> {
        let is_generated = |app: &&App| app.record.settings.generated.is_some();
        if cluster.generators.is_empty()
            && cluster.listed.all.is_empty()
            && !world.apps_outside(&cluster.apps).iter().any(is_generated)
        {
            return cluster.clone();
        }
        let answers = self.asked.iter().map(|(name, asked)| (name.clone(), asked.answer.clone())).collect();
        Arc::new(cluster.with_answers(&answers, &world.generators_by_app()))
    }
}
