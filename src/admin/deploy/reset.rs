//! Resets a job's input offsets, or drops its summaries.

use super::{DeployKind, DeployRequest, parse_offset_spec};
use crate::admin::Admin;
use crate::api::{ApiError, OffsetChange, ResetQuery, ResetResponse};
use crate::registry::{CommandRejection, StateNamespaces, TopicOffsetsMap};
use crate::runtime::SubTopology;

impl Admin {
    pub fn reset_job(&self, query: &ResetQuery) -> Result<ResetResponse, ApiError> {
        let target = query.to.as_deref().map(parse_offset_spec).transpose()?;
        if target.is_none() && !query.drop_state {
            return Err(ApiError::invalid("specify what to reset, with --to or --drop-state"));
        }
        let app = self.registry.get_app(&query.name)?;
        let version = app.require_deployment()?.version;
        let plan = self.get_plan(&app, version)?;
        let ingest = SubTopology::for_ingest(&self.cluster, &app, &plan).resolve_topics(&*self.broker)?;
        let (mut changes, mut start_offsets) = (Vec::new(), TopicOffsetsMap::new());
        if let Some(target) = target {
            let partitions = ingest.input_partitions();
            // Committed offsets are fetched first, or a running job could appear to be past the log end.
            let committed_offsets = ingest.fetch_latest_committed_offsets(&*self.broker)?;
            let target_offsets = self.broker.list_offsets(&partitions, target)?;
            start_offsets = ingest.to_start_offsets(&target_offsets);
            for ((partition, from), to) in partitions.into_iter().zip(committed_offsets).zip(target_offsets) {
                changes.push(OffsetChange { topic: partition.topic, partition: partition.index, from, to });
            }
        }
        let is_idempotent = plan.operations.iter().all(|operation| operation.kind.is_idempotent());
        let is_rewind = changes.iter().any(|change| change.to < change.from);
        if !is_idempotent && is_rewind && !query.drop_state {
            return Err(CommandRejection::WouldCountTwice.into());
        }
        if query.dry_run {
            return Ok(ResetResponse { partitions: changes, job: None });
        }
        for start in start_offsets.values_mut() {
            start.is_forward_only = !is_rewind && !query.drop_state;
        }
        let request = DeployRequest {
            kind: DeployKind::Reset,
            name: &app.name,
            app: Some(&app),
            plan: &plan,
            // A reset drops state by replacing the state namespaces instead.
            drop_state: false,
        };
        self.execute_deploy(&request, |command| {
            command.version = version;
            command.state_namespaces = query.drop_state.then(StateNamespaces::with_random_generation);
            command.start_offsets = start_offsets;
            Ok(app.clone())
        })?;
        Ok(ResetResponse { partitions: changes, job: Some(self.wait_for_job(&app.name)?) })
    }
}
