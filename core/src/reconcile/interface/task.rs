//! Work that needs the API server: one request, or a short procedure.

use std::sync::Arc;
use std::time::Duration;

use super::event::{Event, Finished, StoreResult, TaskResult, Ticket};
use crate::api::{Api, Call, Cancellation, Catalog, RequestClass, Stamped, discover, distributions};
use crate::manifest::Json;
use crate::record::ClusterRecord;
use crate::spec::AppName;
use crate::status::Problem;
use crate::step::{AppContext, Effect, Step, Worker, perform};
use crate::store::{Draft, Head, Mailbox, Store, StoreError};

pub struct Task {
    job: Box<Job>,
    class: RequestClass,
    cancellation: Option<Cancellation>,
}

pub(in crate::reconcile) enum Job {
    Step(Ticket, AppContext, Step),
    SaveApp {
        ticket: Ticket,
        store: Arc<Store>,
        draft: Draft,
        changes: u64,
    },
    EraseApp(Ticket, Arc<Store>),
    LoadApp(Arc<Store>, AppName),
    SaveCluster(Arc<Store>, ClusterRecord),
    LoadCluster(Arc<Store>),
    /// Finds out whether someone has changed a stored record.
    CheckRecord(Arc<Store>, Head),
    Discover,
    ReadDistributions(Arc<Catalog>),
    /// Writes the answer to a request's Secret, or deletes the Secret if the answer is None.
    Answer(Mailbox, String, Option<Result<(), String>>),
}

impl Task {
    pub(in crate::reconcile) fn new(class: RequestClass, job: Job) -> Self {
        Self { job: Box::new(job), class, cancellation: None }
    }

    pub(in crate::reconcile) fn cancelled_by(self, cancellation: Cancellation) -> Self {
        Self { cancellation: Some(cancellation), ..self }
    }

    /// The app whose step this is.
    pub fn app(&self) -> Option<&str> {
        match &*self.job {
            Job::Step(ticket, ..) | Job::SaveApp { ticket, .. } | Job::EraseApp(ticket, _) => Some(&ticket.app),
            _ => None,
        }
    }

    pub fn saves_record(&self) -> bool {
        matches!(*self.job, Job::SaveApp { .. })
    }

    pub fn erases_record(&self) -> bool {
        matches!(*self.job, Job::EraseApp(..))
    }

    /// For logs.
    pub fn name(&self) -> String {
        match &*self.job {
            Job::Step(ticket, _, step) => format!("{}: {}", ticket.app, step.name()),
            Job::SaveApp { ticket, .. } => format!("{}: save", ticket.app),
            Job::EraseApp(ticket, _) => format!("{}: erase", ticket.app),
            Job::LoadApp(_, app) => format!("{app}: load"),
            Job::SaveCluster(..) => "save the cluster's record".into(),
            Job::LoadCluster(_) => "load the cluster's record".into(),
            Job::CheckRecord(_, head) => format!("check the record {}", head.name()),
            Job::Discover => "discover".into(),
            Job::ReadDistributions(_) => "read the nodes".into(),
            Job::Answer(_, name, _) => format!("answer {name}"),
        }
    }

    pub async fn run(self, api: &dyn Api) -> Event {
        let api = Stamped { api, class: self.class, cancellation: self.cancellation };
        Event::Finished(TaskResult(Box::pin(self.job.run(&api)).await))
    }
}

impl Job {
    async fn run(self, api: &dyn Api) -> Finished {
        let stored = |result: StoreResult| Finished::Stored(Box::new(result));
        match self {
            Self::Step(ticket, context, step) => {
                Finished::Step(ticket, Ok(perform(&Worker { api, context }, step).await))
            }
            Self::SaveApp { ticket, store, draft, changes } => {
                let saved = store.save(api, &ticket.app, &draft).await;
                Finished::Step(ticket, effect_of(saved, Effect::Saved(changes)))
            }
            Self::EraseApp(ticket, store) => {
                let erased = store.erase(api, &ticket.app).await.map_err(StoreError::from);
                Finished::Step(ticket, effect_of(erased, Effect::Erased))
            }
            Self::LoadApp(store, app) => stored(StoreResult::AppLoaded(app.clone(), store.load_app(api, &app).await)),
            Self::SaveCluster(store, record) => {
                stored(StoreResult::ClusterSaved(store.save_cluster(api, &record).await.map(|()| record)))
            }
            Self::LoadCluster(store) => stored(StoreResult::ClusterLoaded(store.load_cluster(api).await)),
            Self::CheckRecord(store, head) => {
                stored(StoreResult::Checked(head.clone(), store.is_intact(api, &head).await))
            }
            Self::Discover => Finished::Discovered(discover(api).await),
            Self::ReadDistributions(catalog) => {
                let nodes = api.json(Call::get("/api/v1/nodes").with("limit", "5")).await;
                Finished::Distributions(nodes.map(|nodes| distributions(&catalog, nodes.list("/items"))))
            }
            Self::Answer(mailbox, name, None) => {
                mailbox.discard(api, &name).await;
                Finished::Nothing
            }
            Self::Answer(mailbox, name, Some(answer)) => {
                while mailbox.answer(api, &name, &answer).await.is_err_and(|error| error.is_transient()) {
                    api.sleep(Duration::from_secs(1)).await;
                }
                Finished::Nothing
            }
        }
    }
}

fn effect_of(result: Result<(), StoreError>, done: Effect) -> Result<Vec<Effect>, String> {
    match result {
        Ok(()) => Ok(vec![done]),
        Err(StoreError::Api(error)) => {
            let problem = error.problem();
            let message = format!("its record cannot be saved: {}", problem.message);
            Ok(vec![Effect::TransientError(Problem { message, ..problem })])
        }
        Err(error) => Err(error.to_string()),
    }
}
