//! `processing-app diff`: runs the most recent events through the deployed version and through new files.

use std::sync::Arc;

use super::Admin;
use crate::api::{ApiError, DiffQuery};
use crate::app_config::AppFiles;
use crate::broker::OffsetSet;
use crate::local::diff::{DiffReport, PlanComparison};
use crate::model::Topic;
use crate::plan::Plan;

const DEFAULT_EVENT_COUNT: usize = 1000;
const MAX_EVENT_COUNT: usize = 100_000;

/// A validated request, whose execution can take long.
pub struct DiffRequest {
    app_name: String,
    current_version: u32,
    /// The current plan, then the new one.
    plans: [Arc<Plan>; 2],
    topics: Vec<Topic>,
    event_count: usize,
}

impl Admin {
    pub fn prepare_diff(&self, query: &DiffQuery, files: &AppFiles) -> Result<DiffRequest, ApiError> {
        let event_count = query.last.unwrap_or(DEFAULT_EVENT_COUNT);
        if !(1..=MAX_EVENT_COUNT).contains(&event_count) {
            let message = format!("`last` must be a number of events from 1 to {MAX_EVENT_COUNT}");
            return Err(ApiError::invalid(message));
        }
        let app = self.registry.get_app(&query.name)?;
        let current_version = app.get_current_version()?;
        let plans = [self.get_plan(&app, current_version)?, Arc::new(self.compile_app(files)?)];
        // Missing topics are omitted: a deploy would create them empty.
        let mut topics = self.list_input_topics(&plans[0])?;
        topics.extend(self.list_input_topics(&plans[1])?);
        topics.sort_by(|left, right| left.name.cmp(&right.name));
        topics.dedup_by(|left, right| left.name == right.name);
        Ok(DiffRequest { app_name: app.name.clone(), current_version, plans, topics, event_count })
    }
}

impl DiffRequest {
    /// Calls `on_progress` with the processed and total event counts; its error aborts the diff.
    pub fn execute(
        self,
        admin: &Admin,
        mut on_progress: impl FnMut(u64, u64) -> Result<(), ApiError>,
    ) -> Result<DiffReport, ApiError> {
        let selections = OffsetSet::select_latest(&*admin.broker, &self.topics, self.event_count)?;
        let total = selections.iter().map(OffsetSet::count).sum();
        let now_ms = jiff::Timestamp::now().as_millisecond();
        let mut comparison = PlanComparison::new(&self.app_name, self.plans, now_ms);
        for (topic, selection) in self.topics.iter().zip(selections) {
            selection.read_records(&*admin.broker, topic, |event| {
                comparison.prepare_pipelines(event, |pipeline, input| admin.schemas.load_schema(pipeline, input))?;
                comparison.compare_event(event);
                on_progress(comparison.event_count(), total)
            })?;
        }
        Ok(comparison.finish(self.current_version))
    }
}
