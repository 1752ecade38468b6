//! Admin operations on dead letters: inspecting, exporting, replaying and discarding them.

mod commands;
mod dry_run;
pub(crate) mod index;
mod inspect;
mod resolve;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use self::index::{DeadLetterIndex, DeadLetterPredicate, DeadLetterRow, DeadLetterTopics, FailureCause, IdPrefix};
pub use self::resolve::ResolutionRequest;
use super::Admin;
use super::deploy::parse_timestamp_ms;
use crate::api::{ApiError, DeadLetterFilter, ErrorCode, FailureGroup, FailureInfo, Role};
use crate::app_config::DurationConfig;
use crate::broker::OffsetSet;
use crate::model::{Event, JobError, Record, Topic, TopicPartition, current_time_ms};
use crate::pipeline::DeadLetter;
use crate::plan::{Egress, Plan};
use crate::processors::records::resolution::ResolutionStatus;
use crate::registry::{App, RecordCoordinates};

/// The dead-letter queue of an app's deployed version, or else of its latest version.
struct DeadLetterQueue {
    app: Arc<App>,
    plan: Arc<Plan>,
    topic_name: String,
}

/// The offsets of the dead letters that a request applies to.
pub struct SelectedDeadLetters {
    queue: DeadLetterQueue,
    topic: Topic,
    offsets: OffsetSet,
}

impl DeadLetterQueue {
    fn for_app(admin: &Admin, name: &str) -> Result<Self, ApiError> {
        let app = admin.registry.get_app(name)?;
        let version = app.get_current_version()?;
        let plan = admin.get_plan(&app, version)?;
        let egress = plan.dead_letter_queue.map(|id| &plan[id]);
        let topic_name = egress.and_then(Egress::topic).ok_or_else(|| {
            let message = format!(
                "version {version} of app {name:?} has no dead-letter queue; give it an egress of \
                 \"kind\": \"deadLetterQueue\" and the `deserializationErrorMode` LOG_ERROR_AND_USE_DLQ"
            );
            ApiError::new(ErrorCode::Conflict, message)
        })?;
        Ok(Self { topic_name: topic_name.into(), app, plan })
    }

    /// Updates this server's index of the app's dead letters and resolutions, and calls `query` with it.
    fn with_index<T>(
        &self,
        admin: &Admin,
        query: impl FnOnce(&DeadLetterIndex) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let app = &*self.app;
        let index_lock = Arc::clone(admin.dead_letter_index_locks.lock().entry(app.id.clone()).or_default());
        let _guard = index_lock.lock();
        let directory = admin.server.settings.dead_letter_directory(app);
        std::fs::create_dir_all(&directory)
            .map_err(|error| JobError::Unavailable(format!("cannot create {}: {error}", directory.display())))?;
        let resolutions_topic = &admin.server.internal_names(app).resolutions_topic();
        let topics = DeadLetterTopics { broker: &*admin.broker, app, queue_topic: &self.topic_name, resolutions_topic };
        query(&DeadLetterIndex::open(&directory.join("index.sqlite"), &topics)?)
    }

    /// Selects the offsets that `add_offsets` adds while it scans the index.
    fn select_offsets(
        self,
        admin: &Admin,
        add_offsets: impl FnOnce(&DeadLetterIndex, &mut OffsetSet) -> Result<(), ApiError>,
    ) -> Result<SelectedDeadLetters, ApiError> {
        let mut offsets = OffsetSet::default();
        let topic = self.with_index(admin, |index| {
            add_offsets(index, &mut offsets)?;
            Ok(index.queue.clone())
        })?;
        Ok(SelectedDeadLetters { queue: self, topic, offsets })
    }

    /// Selects the unresolved matches of `predicate`. Also returns how many that it selects by id are resolved.
    fn select_unresolved(
        self,
        admin: &Admin,
        predicate: &DeadLetterPredicate,
    ) -> Result<(SelectedDeadLetters, u64), ApiError> {
        let mut resolved_count = 0;
        let selected = self.select_offsets(admin, |index, offsets| {
            scan_and_check_ids(index, predicate, |row| match row.status {
                ResolutionStatus::Unresolved => offsets.insert(row.partition, row.offset),
                _ => resolved_count += u64::from(!predicate.ids.is_empty()),
            })
        })?;
        Ok((selected, resolved_count))
    }
}

impl SelectedDeadLetters {
    pub fn count(&self) -> u64 {
        self.offsets.count()
    }

    /// Calls `visit` with each selected event of the dead-letter queue, and the metadata in its error headers.
    fn for_each_dead_letter(
        &self,
        admin: &Admin,
        mut visit: impl FnMut(&Event, &DeadLetter) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let App { name, id, .. } = &*self.queue.app;
        self.offsets.read_records(&*admin.broker, &self.topic, |queue_event| {
            match DeadLetter::from_record(&queue_event.record) {
                Some(dead_letter) if dead_letter.belongs_to_job(name, id) => visit(queue_event, &dead_letter),
                _ => Ok(()),
            }
        })
    }
}

/// Calls `visit` with the record that failed, without error headers, and with `is_pointer`. A dead letter that only
/// points to its event is replaced by that event; `is_pointer` is true if the event cannot be read.
fn with_failed_record<T>(
    admin: &Admin,
    queue_record: &Record,
    dead_letter: &DeadLetter,
    visit: impl FnOnce(&Record, bool) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    let origin = dead_letter.replay.origin;
    if dead_letter.is_pointer && dead_letter.replay.operation_origin.is_none() {
        let coordinates =
            RecordCoordinates { partition: TopicPartition::new(origin.topic, origin.partition), offset: origin.offset };
        if let Some(original) = admin.read_record(&coordinates, Some(origin.topic_id))? {
            return visit(&original.as_record(&original.headers()), false);
        }
    }
    let record = Record {
        headers: &Vec::from_iter(crate::pipeline::strip_error_headers(queue_record)),
        timestamp: origin.timestamp,
        ..*queue_record
    };
    visit(&record, dead_letter.is_pointer)
}

impl DeadLetterFilter {
    fn to_predicate(&self) -> Result<DeadLetterPredicate, ApiError> {
        let parse_id = |text: &String| {
            IdPrefix::parse(text.trim()).ok_or_else(|| {
                let min_digits = IdPrefix::MIN_LENGTH;
                ApiError::invalid(format!(
                    "{text:?} is not a valid id; give {min_digits} to 32 hexadecimal digits, as `dead-letters list` shows them"
                ))
            })
        };
        Ok(DeadLetterPredicate {
            ids: self.id.iter().map(parse_id).collect::<Result<_, _>>()?,
            code: self.code.clone(),
            stage: self.stage.clone(),
            uid: self.uid.clone(),
            script: self.script.clone(),
            since_ms: self.since.as_deref().map(parse_time_bound).transpose()?,
            until_ms: self.until.as_deref().map(parse_time_bound).transpose()?,
        })
    }
}

/// Parses a timestamp, or an age such as `2h`, to epoch milliseconds.
fn parse_time_bound(input: &str) -> Result<i64, ApiError> {
    let age_ms = || i64::try_from(DurationConfig::Text(input.into()).to_duration()?.as_millis()).ok();
    let timestamp_ms = parse_timestamp_ms(input).or_else(|| Some(current_time_ms() - age_ms()?));
    timestamp_ms.ok_or_else(|| {
        ApiError::invalid(format!(
            "{input:?} is not a valid time; use a timestamp with a UTC offset such as 2026-05-07T09:30:00Z, epoch \
             milliseconds, or an age such as 2h"
        ))
    })
}

fn to_timestamp(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}

impl FailureInfo {
    fn for_role([stage, code, uid, script, message]: [&str; 5], role: Role) -> Self {
        Self {
            stage: stage.into(),
            code: code.into(),
            uid: uid.into(),
            script: (!script.is_empty()).then(|| script.into()),
            message: (role == Role::Admin).then(|| message.into()),
        }
    }
}

struct CauseStatistics {
    count: u64,
    first_failed_at_ms: i64,
    last_failed_at_ms: i64,
}

/// Counts failures by cause. `K` identifies a cause.
struct CauseCounter<K>(BTreeMap<K, CauseStatistics>);

impl<K: Ord> CauseCounter<K> {
    fn new() -> Self {
        Self(BTreeMap::new())
    }

    #[inline]
    fn add(&mut self, cause: K, time_ms: i64) {
        let initial = CauseStatistics { count: 0, first_failed_at_ms: time_ms, last_failed_at_ms: time_ms };
        let statistics = self.0.entry(cause).or_insert(initial);
        statistics.count += 1;
        statistics.first_failed_at_ms = statistics.first_failed_at_ms.min(time_ms);
        statistics.last_failed_at_ms = statistics.last_failed_at_ms.max(time_ms);
    }

    fn into_sorted_groups(self, mut describe: impl FnMut(K) -> FailureInfo) -> Vec<FailureGroup> {
        let groups = self.0.into_iter().map(|(cause, statistics)| FailureGroup {
            failure: describe(cause),
            count: statistics.count,
            first_failed_at: to_timestamp(statistics.first_failed_at_ms),
            last_failed_at: to_timestamp(statistics.last_failed_at_ms),
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        groups
    }
}

impl CauseCounter<i64> {
    fn resolve_cause_ids(self, index: &DeadLetterIndex, role: Role) -> Result<Vec<FailureGroup>, JobError> {
        let mut causes = index.load_causes()?;
        Ok(self.into_sorted_groups(|cause_id| {
            let FailureCause { stage, code, uid, script, example_message } =
                causes.remove(&cause_id).unwrap_or_default();
            FailureInfo::for_role([&stage, &code, &uid, &script, &example_message], role)
        }))
    }
}

/// Scans the matches of `filter`, and fails unless each of its id prefixes matches exactly one dead letter.
fn scan_and_check_ids(
    index: &DeadLetterIndex,
    predicate: &DeadLetterPredicate,
    mut visit: impl FnMut(&DeadLetterRow),
) -> Result<(), ApiError> {
    let mut match_counts = vec![0; predicate.ids.len()];
    index.for_each_match(predicate, |row| {
        for (prefix, count) in predicate.ids.iter().zip(&mut match_counts) {
            *count += u64::from(prefix.matches(&row.id));
        }
        visit(row);
    })?;
    match predicate.ids.iter().zip(match_counts).find(|(_, count)| *count != 1) {
        None => Ok(()),
        Some((id, 0)) => Err(build_id_not_found_error(&id.text)),
        Some((id, count)) => Err(ApiError::invalid(format!("{count} ids start with {}; give more digits", id.text))),
    }
}

fn build_id_not_found_error(id: &str) -> ApiError {
    let message =
        format!("no dead letter of this app has the id {id} and matches the filters; see `dead-letters list`");
    ApiError::new(ErrorCode::NotFound, message)
}
