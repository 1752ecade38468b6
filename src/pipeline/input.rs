//! The arguments of a pipeline: its options, and the input for one event.

use super::ReplayContext;
use crate::model::Event;
use crate::plan::IngressId;

/// The app and job that dead letters and document ids refer to.
#[derive(Clone)]
pub struct AppIdentity {
    pub app: String,
    pub version: u64,
    /// `None` outside a job.
    pub job: Option<JobIdentity>,
}

#[derive(Clone)]
pub struct JobIdentity {
    pub jid: String,
    /// Changes with each reset or restore, so that a deliberately reprocessed event gets a new dead letter.
    pub reset_epoch: u64,
}

impl AppIdentity {
    pub fn without_job(app: &str) -> Self {
        Self { app: app.into(), version: 0, job: None }
    }
}

pub struct PipelineOptions {
    pub identity: AppIdentity,
    /// Makes Avro-only ingresses accept JSON too, because event files for local runs contain JSON.
    pub accepts_plain_json: bool,
}

impl PipelineOptions {
    pub fn without_job(app: &str) -> Self {
        Self { identity: AppIdentity::without_job(app), accepts_plain_json: false }
    }
}

/// One event to process. `'a` is the lifetime of the outputs.
#[derive(Clone, Copy)]
pub struct PipelineInput<'a, 'r> {
    /// For a replay, the result of [`ReplayContext::resolve_ingress`].
    pub ingress_id: IngressId,
    pub event: &'r Event<'a>,
    /// Keeps the ids of dead letters and documents unique when a topic is recreated under the same name.
    pub topic_id: &'r str,
    pub now_ms: i64,
    /// Set if the event comes from a dead letter.
    pub replay: Option<&'a ReplayContext<'a>>,
    /// Whether an error that would cancel the job skips the event instead.
    pub may_skip: bool,
}

impl<'a, 'r> PipelineInput<'a, 'r> {
    /// Uses the topic's name as its id.
    #[inline]
    pub fn new(ingress_id: IngressId, event: &'r Event<'a>, now_ms: i64) -> Self {
        Self { ingress_id, event, topic_id: event.topic, now_ms, replay: None, may_skip: false }
    }
}
