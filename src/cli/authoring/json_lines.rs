//! Writes the outputs of a local run as JSON Lines.

use std::sync::Arc;

use jslt::json::{self, Bump, JsonValue};

use crate::expr::kafka::bytes_to_json;
use crate::pipeline::{ProcessingResult, RecordError};
use crate::plan::{Egress, Plan};

pub struct JsonLinesWriter {
    plan: Arc<Plan>,
    /// The part of an output line that is the same for all outputs of an egress, by egress index.
    prefixes: Vec<Vec<u8>>,
    arena: Bump,
}

impl JsonLinesWriter {
    pub fn new(plan: &Arc<Plan>) -> Self {
        let prefixes = plan.egresses.iter().map(|egress| build_prefix(egress, None));
        Self { plan: plan.clone(), prefixes: prefixes.collect(), arena: Bump::new() }
    }

    /// `line` is the event's line number in its file.
    #[inline]
    pub fn write_outputs(&mut self, result: &ProcessingResult, line: u64, buffer: &mut Vec<u8>) {
        for output in result.outputs {
            self.arena.reset();
            let egress = &self.plan[output.egress_id];
            match output.uncompleted_index(&self.plan) {
                None => buffer.extend_from_slice(&self.prefixes[output.egress_id.index()]),
                index => buffer.extend(build_prefix(egress, index)),
            }
            if let Some(request) = output.payload.request_metadata() {
                write_member("path", JsonValue::String(request.path), buffer);
            }
            if output.payload.key().is_some() {
                write_member(get_key_label(egress), bytes_to_json(output.payload.key(), &self.arena), buffer);
            }
            match result.error.filter(|_| self.plan.dead_letter_queue == Some(output.egress_id)) {
                Some(error) => {
                    write_member("raw", bytes_to_json(output.payload.value(), &self.arena), buffer);
                    buffer.extend_from_slice(b",\"error\":");
                    write_error(error, line, buffer);
                }
                None => {
                    buffer.extend_from_slice(b",\"value\":");
                    buffer.extend_from_slice(output.payload.value().unwrap_or(b"null"));
                }
            }
            buffer.extend_from_slice(b"}\n");
        }
    }
}

fn build_prefix(egress: &Egress, name_override: Option<&str>) -> Vec<u8> {
    let mut prefix = b"{\"egress\":".to_vec();
    json::write_string(&egress.uid, &mut prefix);
    let (destination_type, name) = egress.destination.type_and_name();
    write_member(destination_type, JsonValue::String(name_override.unwrap_or(name)), &mut prefix);
    if let Some(connection) = egress.remote_cluster() {
        write_member("connection", JsonValue::String(connection), &mut prefix);
    }
    if let Some(endpoint) = egress.http_endpoint() {
        write_member("method", JsonValue::String(endpoint.method.as_str()), &mut prefix);
    }
    prefix
}

pub fn get_key_label(egress: &Egress) -> &'static str {
    egress.search_index().map_or("key", |_| "id")
}

pub fn write_error(error: &RecordError, line: u64, buffer: &mut Vec<u8>) {
    let message = error.format_message(true);
    let members = [
        ("stage", JsonValue::String(error.stage.as_str())),
        ("code", JsonValue::String(error.code.as_str())),
        ("uid", JsonValue::String(&error.uid)),
        ("message", JsonValue::String(&message)),
        ("line", JsonValue::Int(line.cast_signed())),
    ];
    json::write(JsonValue::Object(&members), buffer);
}

fn write_member(name: &str, value: JsonValue, buffer: &mut Vec<u8>) {
    buffer.push(b',');
    json::write_string(name, buffer);
    buffer.push(b':');
    json::write(value, buffer);
}
