//! The `dead-letters` commands: inspecting, replaying and discarding dead letters.

mod bulk_replay;
mod inspect;
mod replay;
mod resets;
mod summaries;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::served::support::*;

impl TestServer {
    /// Runs `dead-letters {arguments}` on the app `app`, and returns its JSON output.
    #[track_caller]
    pub fn run_dead_letters_command(&self, arguments: &str) -> Value {
        self.run_json_command(&format!("dead-letters {arguments} --name=app"))
    }

    #[track_caller]
    pub fn get_resolution_counts(&self) -> ResolutionCounts {
        let summary = self.run_dead_letters_command("summary");
        let counts = ResolutionCounts::deserialize(&summary).unwrap();
        assert_eq!(summary["total"], counts.unresolved + counts.replayed + counts.discarded);
        counts
    }

    /// Runs a `replay` or `discard` command, and returns its non-zero outcome counts.
    #[track_caller]
    pub fn resolve_dead_letters(&self, arguments: &str) -> Value {
        let mut report = self.run_dead_letters_command(arguments);
        let counts = report.as_object_mut().unwrap();
        let selected = counts.remove("selected").unwrap();
        counts.remove("uncertain");
        counts.retain(|_, count| count.as_u64() > Some(0));
        assert_eq!(selected, counts.values().flat_map(Value::as_u64).sum::<u64>());
        report
    }
}

fn get_count(object: &Value, name: &str) -> u64 {
    object[name].as_u64().unwrap()
}

/// Returns `field` of each object in the array `rows`.
fn get_column(rows: &Value, field: &str) -> Value {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[field].clone()).collect()
}

/// Deploys an app whose transformer fails on line 3 unless `n` is a number.
fn apply_doubling_app(server: &TestServer) -> Value {
    let mut app = build_passthrough_app(DLQ_MODE);
    app["egresses"][0]["transformer"] = json!({"type": "jslt-file", "filename": "double.jslt"});
    server.write_file("app/double.jslt", "// Doubles.\n{\n  \"n\": number(.n) * 2\n}\n");
    server.apply_app(&app);
    app
}
