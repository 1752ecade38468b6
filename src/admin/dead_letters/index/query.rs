//! Queries over the dead letter index.

use std::collections::HashMap;

use super::{DeadLetterIndex, DeadLetterPredicate, IndexError};
use crate::model::JobError;
use crate::pipeline::DeadLetterId;
use crate::processors::records::resolution::ResolutionStatus;

/// The attributes by which dead letters are grouped.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FailureCause {
    pub stage: String,
    pub code: String,
    pub uid: String,
    pub script: String,
    /// The error message of one dead letter in the group. It may quote the event.
    pub example_message: String,
}

#[derive(Clone, Copy, Debug)]
pub struct DeadLetterRow {
    pub id: DeadLetterId,
    /// The partition and offset in the dead letter queue.
    pub partition: i32,
    pub offset: i64,
    pub failed_at_ms: i64,
    /// A key in the result of [`DeadLetterIndex::load_causes`].
    pub cause_id: i64,
    pub status: ResolutionStatus,
    /// This and `resolved_at_ms` are 0 while the dead letter is unresolved.
    pub request_id: i64,
    pub resolved_at_ms: i64,
    /// The cause of the dead letter that superseded this one after a failed replay.
    pub next_cause_id: Option<i64>,
}

impl DeadLetterIndex {
    pub fn load_causes(&self) -> Result<HashMap<i64, FailureCause>, JobError> {
        let query = || {
            let mut select = self.connection.prepare("SELECT * FROM causes")?;
            let causes = select.query_map([], |row| {
                let cause = FailureCause {
                    stage: row.get(1)?,
                    code: row.get(2)?,
                    uid: row.get(3)?,
                    script: row.get(4)?,
                    example_message: row.get(5)?,
                };
                Ok((row.get(0)?, cause))
            });
            causes?.collect::<Result<_, _>>()
        };
        Ok(query().map_err(IndexError::Sqlite)?)
    }

    /// Visits the dead letters that match `filter`, including resolved ones.
    pub fn for_each_match(
        &self,
        predicate: &DeadLetterPredicate,
        mut visit: impl FnMut(&DeadLetterRow),
    ) -> Result<(), JobError> {
        let mut causes = self.load_causes()?;
        causes.retain(|_, cause| predicate.matches_cause(cause));
        let mut is_selected = vec![false; causes.keys().max().map_or(0, |&id| id as usize + 1)];
        causes.keys().for_each(|&id| is_selected[id as usize] = true);
        let mut query = || {
            let mut select = self.connection.prepare(
                "SELECT cause, id, partition, offset, time, standing, request, resolved_at, next_cause FROM letters",
            )?;
            let mut rows = select.query([])?;
            while let Some(row) = rows.next()? {
                let cause_id: i64 = row.get(0)?;
                if is_selected.get(cause_id as usize) != Some(&true) {
                    continue;
                }
                let status: u8 = row.get(5)?;
                let row = DeadLetterRow {
                    cause_id,
                    id: row.get(1)?,
                    partition: row.get(2)?,
                    offset: row.get(3)?,
                    failed_at_ms: row.get(4)?,
                    status: ResolutionStatus::ALL[usize::from(status) % ResolutionStatus::ALL.len()],
                    request_id: row.get(6)?,
                    resolved_at_ms: row.get(7)?,
                    next_cause_id: row.get(8)?,
                };
                if predicate.matches_row(&row) {
                    visit(&row);
                }
            }
            Ok(())
        };
        Ok(query().map_err(IndexError::Sqlite)?)
    }
}
