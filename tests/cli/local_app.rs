//! An app in a temporary directory, for the commands that need no server.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::program::{CommandOutput, run_cli};

pub struct LocalApp(tempfile::TempDir);

impl LocalApp {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with_config(config: impl AsRef<[u8]>) -> Self {
        Self::empty().with_file("processing-conf.json", config)
    }

    /// An app with the ingress `IN`, the egress `OUT` and the dead-letter queue `DLQ`.
    pub fn with_overrides(ingress_overrides: Value, egress_overrides: Value) -> Self {
        Self::with_config(format!("{:#}", build_config(ingress_overrides, egress_overrides)))
    }

    pub fn with_file(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        self
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Runs `command_line` (space-separated arguments) with `--directory` set to this app.
    pub fn run_command(&self, command_line: &str, input: impl AsRef<[u8]>) -> CommandOutput {
        let mut arguments: Vec<&str> = command_line.split(' ').collect();
        arguments.extend(["--directory", self.path().to_str().unwrap()]);
        run_cli(&arguments, input)
    }

    /// Runs `processing-app run` on `input`, asserts success, and returns the output records.
    pub fn process_events(&self, input: impl AsRef<[u8]>) -> Vec<Value> {
        let result = self.run_command("processing-app run", input);
        assert_eq!(result.exit_code, 0, "{result:?}");
        parse_json_lines(&result.stdout)
    }

    /// Asserts that validation reports exactly one error, and that the report contains `fragment`.
    #[track_caller]
    pub fn assert_single_error(&self, fragment: &str) {
        let result = self.run_command("processing-conf validate", "");
        let error_count = result.stderr.matches(": error: ").count();
        assert_eq!((result.exit_code, error_count, result.stdout.as_str()), (2, 1, ""), "{result:?}");
        assert!(result.stderr.contains(fragment), "{fragment}: {}", result.stderr);
    }
}

pub fn build_config(ingress_overrides: Value, egress_overrides: Value) -> Value {
    json!({
        "ingresses": [build_kafka_ingress_or_egress("IN", ingress_overrides)],
        "egresses": [build_kafka_ingress_or_egress("OUT", egress_overrides), build_kafka_ingress_or_egress("DLQ", json!({"kind": "deadLetterQueue"}))],
        "settings": {"deserializationErrorMode": "LOG_ERROR_AND_USE_DLQ"},
    })
}

/// An ingress or egress whose topic is `uid` in lower case, unless `overrides` sets one.
pub fn build_kafka_ingress_or_egress(uid: &str, overrides: Value) -> Value {
    let mut section = json!({"uid": uid, "type": "kafka", "topic": uid.to_lowercase()});
    section.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    section
}

pub fn build_inline_jslt(expression: &str) -> Value {
    json!({"type": "jslt-inline", "expression": expression})
}

pub fn build_jslt_file_ref(filename: &str) -> Value {
    json!({"type": "jslt-file", "filename": filename})
}

pub fn parse_json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
