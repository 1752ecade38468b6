//! Compares each stored format, and the error codes, with its golden file in `test-data/golden/stored`.
//!
//! Released versions read and write these bytes, so a line is never edited: a new field or variant gets a new one.
//! A JSON line is decoded and encoded again. Postcard has no field names, so its values are built by name.

use std::fs;
use std::path::Path;

use jslt::EvalErrorKind;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::admin::dead_letters::index::IndexMetadata;
use crate::app_config::AppFiles;
use crate::broker::embedded::batch::{BatchBuilder, decompress};
use crate::broker::kafka::offset_store::StoredOffset;
use crate::expr::ExpressionErrorKind;
use crate::format::record_batch::{ProduceRecord, ResponseFrame, WireRecord};
use crate::model::{EventOrigin, Header, Limits, Record, Topic, versioned};
use crate::pipeline::dead_letter::replay::OperationOrigin;
use crate::pipeline::operation::summary::{OperatorState, StoredSummary, SummaryPhase, SummaryTimer};
use crate::pipeline::outbox_entry::{DeadLetterData, OutboxEntry, SummaryStatus};
use crate::pipeline::{
    ErrorStage, HttpRequestMetadata, KeyedEvent, OperatorInput, RecordErrorCode, ReplayContext, RequestSource,
};
use crate::plan::Plan;
use crate::processors::aggregate::open_documents::update_open_documents;
use crate::processors::records::repartition::RepartitionFrame;
use crate::processors::records::resolution::{
    DeadLetterKey, Resolution, ResolutionStatus, ResolveCommand as ReplayCommand,
};
use crate::processors::records::retry::RetryRecord;
use crate::registry::state::CommandRecord;
use crate::runtime::OffsetMetadata;
use crate::server::home::{ServerIdentity, ServerLogin};
use crate::sink::http::RetryState;
use crate::state::page_file::{PageEntry, StoreMetadata};
use crate::state::savepoint::{SavepointHeader, SavepointWriter};
use crate::supervisor::cluster_status::Heartbeat;

const ORIGIN: EventOrigin = EventOrigin {
    ingress: "ingress",
    topic: "topic",
    topic_id: "topic-id",
    partition: 1,
    offset: 2,
    timestamp: Some(3),
};

const REPLAY: ReplayContext = ReplayContext {
    id: "dead-letter-id",
    origin: ORIGIN,
    replay_count: 4,
    first_processed_ms: 5,
    undelivered: "missed",
    unreached: Some("unreached"),
    operation_origin: Some(OperationOrigin {
        operation_uid: "operation",
        summary_status: Some(SummaryStatus::Completed),
        instance_id: 6,
        kafka_json: Some(b"kafka"),
    }),
    force: true,
    original_value: Some(b"original"),
};

const OUTBOX_ENTRY: OutboxEntry = OutboxEntry {
    egress_uid: "egress",
    index_name: Some("index"),
    operation_uid: "operation",
    correlation_id: "correlation-id",
    document_id: "document-id",
    result_index: 7,
    status: SummaryStatus::Open,
    origin: ORIGIN,
    summary: b"output",
    request_metadata: b"request",
    dead_letter_data: DeadLetterData {
        instance_id: 8,
        original_summary: Some(b"summary"),
        encoded_replay: Some(b"replay"),
    },
};

const RECORD: Record = Record {
    key: Some(b"key"),
    value: Some(b"value"),
    headers: &[Header { name: b"name", value: Some(b"header") }, Header { name: b"null", value: None }],
    timestamp: Some(9),
};

const OPERATION_INPUTS: [(&str, OperatorInput); 3] = [
    ("duration-start", OperatorInput::DurationFlags { starts: true, completes: false }),
    ("duration-end", OperatorInput::DurationFlags { starts: false, completes: true }),
    ("custom", OperatorInput::Event { json: b"event", timestamp: Some("time"), completes: true }),
];

fn read_golden_file(file_name: &str) -> String {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("test-data/golden/stored");
    fs::read_to_string(directory.join(file_name)).expect(file_name)
}

fn read_json_lines(file_name: &str) -> Vec<String> {
    let lines = Vec::from_iter(read_golden_file(file_name).lines().map(String::from));
    assert!(!lines.is_empty(), "{file_name} is empty");
    lines
}

fn assert_json_round_trip<T: Serialize + DeserializeOwned>(file_name: &str) {
    for expected in read_json_lines(file_name) {
        let decoded: T = versioned::decode_json(1, expected.as_bytes()).expect(&expected);
        assert_eq!(versioned::encode_json(1, &decoded), expected, "{file_name}");
    }
}

/// Compares `actual` with the line `<case> <hex>` of `binary.txt`.
fn assert_bytes(case: &str, actual: &[u8]) {
    let golden = read_golden_file("binary.txt");
    let expected = golden.lines().find_map(|line| line.strip_prefix(case)?.strip_prefix(' '));
    assert_eq!(Some(hex::encode(actual).as_str()), expected, "{case}");
}

/// For a value that starts with its format version. `buffer` receives the encoding, which the decoded value borrows.
fn assert_versioned<'a, T: Serialize + Deserialize<'a>>(case: &str, value: T, buffer: &'a mut Vec<u8>) {
    versioned::encode_binary(1, &value, buffer);
    assert_bytes(case, buffer);
    let (decoded, _): (T, _) = versioned::decode_binary(1, buffer).expect(case);
    let mut encoded = Vec::new();
    versioned::encode_binary(1, &decoded, &mut encoded);
    assert_bytes(case, &encoded);
}

/// As [`assert_versioned`], for a value whose container has the format version.
fn assert_postcard<'a, T: Serialize + Deserialize<'a>>(case: &str, value: T, buffer: &'a mut Vec<u8>) {
    *buffer = postcard::to_vec(&value).unwrap();
    assert_bytes(case, buffer);
    let decoded: T = postcard::from_bytes(buffer).expect(case);
    assert_bytes(case, &postcard::to_vec(&decoded).unwrap());
}

#[test]
fn registry_commands_are_unchanged() {
    assert_json_round_trip::<CommandRecord>("registry-commands.jsonl");
}

#[test]
fn app_files_are_unchanged() {
    let files = AppFiles::from_files([("a.jslt", "."), ("lib/b.jq", ".b")]).unwrap();
    assert_postcard("app-files", files, &mut Vec::new());
}

#[test]
fn offset_metadata_is_unchanged() {
    assert_json_round_trip::<OffsetMetadata>("offset-metadata.jsonl");
}

#[test]
fn offset_store_values_are_unchanged() {
    assert_json_round_trip::<StoredOffset>("offset-store.jsonl");
}

#[test]
fn heartbeats_are_unchanged() {
    assert_json_round_trip::<Heartbeat>("heartbeats.jsonl");
}

#[test]
fn home_files_are_unchanged() {
    assert_json_round_trip::<ServerIdentity>("identity.jsonl");
    assert_json_round_trip::<ServerLogin>("login.jsonl");
}

#[test]
fn dead_letter_index_metadata_is_unchanged() {
    assert_json_round_trip::<IndexMetadata>("dead-letter-index-metadata.jsonl");
}

#[test]
fn state_store_rows_are_unchanged() {
    assert_json_round_trip::<StoreMetadata>("store-metadata.jsonl");
    for (case, value) in [("store-entry/put", Some(&b"value"[..])), ("store-entry/delete", None)] {
        let entry = PageEntry { key: b"key", value };
        assert_postcard(case, entry, &mut Vec::new());
    }
}

#[test]
fn embedded_topic_rows_are_unchanged() {
    for expected in read_json_lines("embedded-topics.jsonl") {
        let topic: Topic = serde_json::from_str(&expected).unwrap();
        assert_eq!(serde_json::to_string(&topic).unwrap(), expected);
    }
    let mut batch = BatchBuilder::default();
    batch.push_at(2, &RECORD);
    let null_record = Record { timestamp: Some(10), ..Record::default() };
    batch.push_at(3, &null_record);
    assert_bytes("embedded-batch", &decompress(&batch.compress().data).unwrap());
}

#[test]
fn savepoints_are_unchanged() {
    assert_json_round_trip::<SavepointHeader>("savepoint-header.jsonl");
    let header = read_json_lines("savepoint-header.jsonl").remove(0);
    let header: SavepointHeader = versioned::decode_json(1, header.as_bytes()).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let mut writer = SavepointWriter::create(directory.path(), &header).unwrap();
    writer.append_entry(b"key", b"summary").unwrap();
    writer.start_next_section().unwrap();
    writer.append_entry(b"", b"retry").unwrap();
    assert_bytes("savepoint", &fs::read(writer.finish().unwrap()).unwrap());
}

#[test]
fn outbox_entries_are_unchanged() {
    for (case, status) in
        [("open", SummaryStatus::Open), ("completed", SummaryStatus::Completed), ("expired", SummaryStatus::Expired)]
    {
        let (entry, mut encoded) = (OutboxEntry { status, ..OUTBOX_ENTRY }, Vec::new());
        entry.encode(&mut encoded);
        assert_bytes(&format!("outbox/{case}"), &encoded);
        let decoded = OutboxEntry::decode(&encoded).unwrap();
        assert_eq!(decoded, entry);
    }
}

#[test]
fn http_requests_are_unchanged() {
    let request = HttpRequestMetadata {
        path: "/path",
        idempotency_key: "idempotency-key",
        result_index: 11,
        traceparent: Some("traceparent"),
        tracestate: Some("tracestate"),
        summary_status: Some("completed"),
    };
    assert_postcard("http-request", request, &mut Vec::new());
}

#[test]
fn retry_records_are_unchanged() {
    let event = RequestSource::Event { origin: ORIGIN, value: Some(b"event"), replay: Some(REPLAY) };
    for (case, source) in [("retry/event", event), ("retry/summary", RequestSource::Summary(OUTBOX_ENTRY))] {
        let retry = RetryRecord {
            egress_uid: "http-egress",
            request_metadata: b"request",
            body: Some(b"body"),
            retry_state: RetryState { retry_count: 12, due_at_ms: 13, first_failed_at_us: Some(14) },
            source,
        };
        assert_versioned(case, retry, &mut Vec::new());
    }
}

#[test]
fn repartition_frames_are_unchanged() {
    assert_postcard("repartition/source", RepartitionFrame::Base(ORIGIN), &mut Vec::new());
    for (case, input) in OPERATION_INPUTS {
        let frame = RepartitionFrame::Event {
            state_namespace: 15,
            offset_delta: 16,
            timestamp_delta: Some(17),
            keyed_event: KeyedEvent {
                correlation_id: "correlation-id",
                event_time_ms: 18,
                input,
                kafka_json: Some(b"kafka"),
                encoded_replay: Some(b"replay"),
            },
        };
        assert_postcard(&format!("repartition/{case}"), frame, &mut Vec::new());
    }
}

#[test]
fn changelog_values_are_unchanged() {
    let duration = OperatorState::Duration { started_at: Some(19) };
    let custom = OperatorState::Custom { max_event_time: 20, condition_met_at: Some(21), json: b"summary" };
    for (operation_type, state) in [("duration", duration), ("custom", custom)] {
        for (case, phase) in [
            ("open", SummaryPhase::Open),
            ("completing", SummaryPhase::Completing),
            ("completed", SummaryPhase::Completed),
        ] {
            let summary = StoredSummary {
                timer: SummaryTimer { phase, started_ms: 22 },
                instance_id: 23,
                completed_at: Some(24),
                state,
                origin: Some(ORIGIN),
            };
            let mut encoded = Vec::new();
            summary.encode(&mut encoded);
            assert_bytes(&format!("changelog/{operation_type}/{case}"), &encoded);
            let decoded = StoredSummary::decode(&encoded).unwrap();
            assert_eq!(decoded, summary);
        }
    }
}

/// The list follows the summary in a changelog value.
#[test]
fn lists_of_open_documents_are_unchanged() {
    let (app_directory, limits) = (concat!(env!("CARGO_MANIFEST_DIR"), "/apps/orders-search"), Limits::default());
    let files = AppFiles::read_dir(Path::new(app_directory), &limits).unwrap();
    let plan = Plan::compile(&files, &limits, Some(b"hash-key")).unwrap();
    let encoded = b"\x01\x10orders-under-way\x0bdocument-id";
    let still_open = update_open_documents(&plan, encoded, &[], SummaryStatus::Open).unwrap().encoded_list;
    assert_eq!(still_open, encoded);
    let deleted = update_open_documents(&plan, encoded, &[], SummaryStatus::Completed).unwrap().deletions;
    assert_eq!(deleted.len(), 1);
}

#[test]
fn replay_commands_are_unchanged() {
    assert_postcard("replay", REPLAY, &mut Vec::new());
    let replay = Some((REPLAY, WireRecord::new(&RECORD)));
    for (case, replay) in [("replay-command/replay", replay), ("replay-command/discard", None)] {
        let command = ReplayCommand {
            key: DeadLetterKey { partition: 25, offset: 26, id: *b"0123456789abcdef" },
            request_id: 27,
            epoch: 28,
            replay,
        };
        assert_versioned(case, command, &mut Vec::new());
    }
}

#[test]
fn resolutions_are_unchanged() {
    for (case, standing) in [
        ("unresolved", ResolutionStatus::Unresolved),
        ("delivered", ResolutionStatus::Delivered),
        ("filtered", ResolutionStatus::Filtered),
        ("failed-again", ResolutionStatus::FailedAgain),
        ("discarded", ResolutionStatus::Discarded),
    ] {
        let resolution = Resolution {
            partition: 29,
            offset: 30,
            status: standing,
            request_id: 31,
            resolved_at_ms: 32,
            epoch: 33,
            first_processed_at_ms: Some(34),
        };
        assert_versioned(&format!("resolution/{case}"), resolution, &mut Vec::new());
    }
}

/// The CLI and the server may be different versions.
#[test]
fn record_streams_are_unchanged() {
    let record = || WireRecord::new(&RECORD);
    let request = ProduceRecord { partition: Some(35), record: record() };
    assert_postcard("record-stream/request", request, &mut Vec::new());
    for (case, frame) in [
        ("record", ResponseFrame::Record { partition: 36, offset: 37, record: record() }),
        ("notice", ResponseFrame::Notice("notice")),
        ("end", ResponseFrame::End),
        ("failed", ResponseFrame::Failed("error")),
    ] {
        assert_postcard(&format!("record-stream/{case}"), frame, &mut Vec::new());
    }
}

/// Dead letters store them in headers.
#[test]
fn error_stages_and_codes_are_unchanged() {
    let stages = [
        ErrorStage::Deserialize,
        ErrorStage::Validate,
        ErrorStage::Select,
        ErrorStage::Transform,
        ErrorStage::Aggregate,
        ErrorStage::Deliver,
    ];
    let script_error = |kind| RecordErrorCode::Expression(ExpressionErrorKind::Script(kind));
    let codes = [
        RecordErrorCode::InvalidJson,
        RecordErrorCode::InvalidUtf8,
        RecordErrorCode::InvalidAvro,
        RecordErrorCode::UnknownSchema,
        RecordErrorCode::EventTooLarge,
        RecordErrorCode::NestingLimit,
        RecordErrorCode::SchemaViolation,
        script_error(EvalErrorKind::Type),
        script_error(EvalErrorKind::Value),
        script_error(EvalErrorKind::Arithmetic),
        script_error(EvalErrorKind::Raised),
        script_error(EvalErrorKind::UnknownVariable),
        script_error(EvalErrorKind::StepLimit),
        script_error(EvalErrorKind::DepthLimit),
        script_error(EvalErrorKind::MemoryLimit),
        RecordErrorCode::Expression(ExpressionErrorKind::NullResult),
        RecordErrorCode::Expression(ExpressionErrorKind::NotOneResult),
        RecordErrorCode::Expression(ExpressionErrorKind::NothingToAnonymize),
        RecordErrorCode::MaskedKey,
        RecordErrorCode::InvalidTimestamp,
        RecordErrorCode::CorrelationIdTooLong,
        RecordErrorCode::SummaryTooLarge,
        RecordErrorCode::SummaryGone,
        RecordErrorCode::RecordTooLarge,
        RecordErrorCode::KeyRequired,
        RecordErrorCode::TimestampOutOfRange,
        RecordErrorCode::InvalidId,
        RecordErrorCode::NotAnObject,
        RecordErrorCode::InvalidPath,
        RecordErrorCode::Rejected,
        RecordErrorCode::RetriesExhausted,
        RecordErrorCode::EgressGone,
    ];
    let (stages, codes) = (stages.map(ErrorStage::as_str), codes.map(RecordErrorCode::as_str));
    assert_eq!(stages.join("\n") + "\n", read_golden_file("error-stages.txt"));
    assert_eq!(codes.join("\n") + "\n", read_golden_file("error-codes.txt"));
}
