use serde_json::json;

use super::*;
use crate::app_config::{AppFiles, CONFIG_FILE_NAME};
use crate::model::{Event, Header, Limits};
use crate::plan::IngressId;

const NOW_MS: i64 = 1_800_000_000_000;
const CANCEL: &str = "LOG_ERROR_AND_CANCEL_JOB";
const SKIP: &str = "LOG_ERROR_AND_SKIP_EVENT";
const DLQ: &str = "LOG_ERROR_AND_USE_DLQ";

/// Headers with invalid UTF-8, a duplicate name and a null value.
const UNUSUAL_HEADERS: [Header; 4] = [
    Header { name: b"\xff", value: Some(b"\xfe") },
    Header { name: b"twice", value: Some(b"1") },
    Header { name: b"none", value: None },
    Header { name: b"twice", value: Some(b"2") },
];

/// Builds a pipeline with the egresses `A`, `B` and `DLQ`, and extra keys for the ingress and for `B`.
fn build_pipeline(mode: &str, ingress_keys: serde_json::Value, egress_b_keys: serde_json::Value) -> Pipeline {
    let build_section = |uid: &str, mut keys: serde_json::Value| {
        (keys["uid"], keys["type"], keys["topic"]) = (uid.into(), "kafka".into(), uid.to_lowercase().into());
        keys
    };
    let config = json!({
        "ingresses": [build_section("IN", ingress_keys)],
        "egresses": [
            build_section("A", json!({})),
            build_section("B", egress_b_keys),
            build_section("DLQ", json!({"kind": "deadLetterQueue"})),
        ],
        "settings": {"deserializationErrorMode": mode},
    });
    let files = AppFiles::from_files([(CONFIG_FILE_NAME, config.to_string())]).unwrap();
    let limits = Limits { event_bytes: 200_000, nesting: 50, ..Limits::default() };
    let identity = AppIdentity { version: 3, ..AppIdentity::without_job("shop") };
    Pipeline::new(
        Arc::new(Plan::compile(&files, &limits, None).unwrap()),
        PipelineOptions { identity, accepts_plain_json: false },
    )
}

fn build_default_pipeline(mode: &str) -> Pipeline {
    build_pipeline(mode, json!({}), json!({}))
}

fn build_event(value: &[u8]) -> Event<'_> {
    let record = Record { key: Some(b"k\xff"), value: Some(value), headers: &UNUSUAL_HEADERS, timestamp: Some(1000) };
    Event { topic: "in", partition: 7, offset: 42, record }
}

fn build_input<'a, 'r>(event: &'r Event<'a>) -> PipelineInput<'a, 'r> {
    PipelineInput::new(IngressId::new(0), event, NOW_MS)
}

struct SizeLimit {
    egress_id: EgressId,
    max_bytes: usize,
}

fn build_size_limit(index: usize, max_bytes: usize) -> SizeLimit {
    SizeLimit { egress_id: EgressId::new(index), max_bytes }
}

impl SinkValidator for SizeLimit {
    fn validate_record(&self, egress_id: EgressId, record: &Record) -> Result<(), SinkRejection> {
        let headers = record.headers.iter().flat_map(|header| [Some(header.name), header.value]);
        let size = headers.chain([record.key, record.value]).flatten().map(<[u8]>::len).sum();
        if egress_id == self.egress_id && size > self.max_bytes {
            Err(SinkRejection::TooLarge { size, limit: self.max_bytes })
        } else {
            Ok(())
        }
    }
}

fn list_egress_indices(result: &ProcessingResult) -> Vec<usize> {
    result.outputs.iter().map(|output| output.egress_id.index()).collect()
}

fn get_record<'a>(output: &OutputRecord<'a>) -> Record<'a> {
    *output.payload.as_kafka_record().unwrap()
}

fn parse_error_headers(record: &Record) -> Vec<(String, String)> {
    let to_text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let prefix = dead_letter::HEADER_PREFIX.as_bytes();
    let headers = record.headers.iter();
    headers.filter_map(|header| Some((to_text(header.name.strip_prefix(prefix)?), to_text(header.value?)))).collect()
}

fn get_error_header(result: &ProcessingResult, name: &str) -> String {
    let headers = parse_error_headers(&get_record(result.outputs.last().unwrap()));
    headers.into_iter().find(|(header_name, _)| header_name == name).unwrap().1
}

#[test]
fn record_is_unchanged_without_a_transformer() {
    let mut pipeline = build_default_pipeline(CANCEL);
    let mut event = build_event(b" {\"a\" : 1.50, \"a\":\"\\u00e9\"}\n");
    event.record.key = Some(b"");
    let result = pipeline.process_event(&build_input(&event), &AcceptAll);
    assert_eq!(result.outcome, RecordOutcome::Delivered);
    assert_eq!(
        result.outputs,
        [0, 1]
            .map(EgressId::new)
            .map(|egress_id| OutputRecord { egress_id, payload: Payload::KafkaRecord(event.record) })
    );
}

#[test]
fn a_null_value_is_a_tombstone_and_never_an_error() {
    let mut tombstone = build_event(b"");
    tombstone.record.value = None;
    for (policy, egress_b_keys, expected) in
        [("skip", json!({}), &[][..]), ("forward", json!({}), &[0, 1]), ("forward", json!({"key": "drop"}), &[0])]
    {
        let mut pipeline = build_pipeline(CANCEL, json!({"tombstones": policy}), egress_b_keys);
        let result = pipeline.process_event(&build_input(&tombstone), &AcceptAll);
        assert_eq!(
            (result.outcome, &list_egress_indices(&result)[..], result.error),
            (RecordOutcome::Tombstone, expected, None)
        );
        assert!(result.outputs.iter().all(|output| get_record(output) == tombstone.record));
    }
}

#[test]
fn invalid_json_triggers_the_error_mode_and_does_not_affect_the_next_event() {
    let (deep, large) = ("[".repeat(100_000), format!("\"{}\"", "x".repeat(200_000)));
    let cases: [(&[u8], &str, &str); 6] = [
        (b"", "invalid-json", "no JSON value"),
        (b"{\"a\":1", "invalid-json", "byte"),
        (b"{} {}", "invalid-json", "byte 3"),
        (b"{\"unread\":\"\xff\"}", "invalid-utf8", "byte 11"),
        (deep.as_bytes(), "nesting-limit", "limit of 50"),
        (large.as_bytes(), "event-too-large", "eventBytes"),
    ];
    for (mode, outcome, expected) in [
        (CANCEL, RecordOutcome::Canceled, &[][..]),
        (SKIP, RecordOutcome::Skipped, &[]),
        (DLQ, RecordOutcome::DeadLettered, &[2]),
    ] {
        let mut pipeline = build_default_pipeline(mode);
        for (bytes, code, expected_fragment) in cases {
            let result = pipeline.process_event(&build_input(&build_event(bytes)), &AcceptAll);
            assert_eq!((result.outcome, &list_egress_indices(&result)[..]), (outcome, expected));
            let error = result.error.unwrap();
            assert_eq!((error.stage, error.code.as_str(), &*error.uid), (ErrorStage::Deserialize, code, "IN"));
            assert!(error.message.contains(expected_fragment), "{error}");
            assert_eq!(
                pipeline.process_event(&build_input(&build_event(b"{}")), &AcceptAll).outcome,
                RecordOutcome::Delivered
            );
        }
    }
}

#[test]
fn dead_letter_has_the_original_record_the_current_time_and_one_set_of_error_headers() {
    let (mut first, mut second) = (build_default_pipeline(DLQ), build_default_pipeline(DLQ));
    let invalid = build_event(b"\x00\xffno");
    let dead_letter = get_record(&first.process_event(&build_input(&invalid), &AcceptAll).outputs[0]);
    assert_eq!(
        (dead_letter.key, dead_letter.value, dead_letter.timestamp),
        (invalid.record.key, invalid.record.value, Some(NOW_MS))
    );
    assert_eq!(dead_letter.headers[..4], UNUSUAL_HEADERS);
    let headers: Vec<_> = parse_error_headers(&dead_letter)
        .iter()
        .filter(|(name, _)| name != "id")
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    assert_eq!(
        headers.join("|"),
        "app=shop|version=3|topic=in|partition=7|offset=42|timestamp=1000|stage=deserialize|uid=IN|code=invalid-utf8|\
         message=not JSON: invalid UTF-8 at byte 1|replays=0|ingress=IN|first-processed=1800000000000|missed=A,B"
    );
    let reprocessed = get_record(
        &second.process_event(&build_input(&Event { record: dead_letter, ..invalid }), &AcceptAll).outputs[0],
    );
    assert_eq!(reprocessed.headers.len(), dead_letter.headers.len());
}

#[test]
fn dead_letter_id_depends_on_the_origin_and_not_on_the_clock() {
    let compute_id = |topic_id, offset, now_ms| {
        let mut pipeline = build_default_pipeline(DLQ);
        let event = Event { offset, ..build_event(b"{") };
        get_error_header(
            &pipeline.process_event(&PipelineInput { topic_id, now_ms, ..build_input(&event) }, &AcceptAll),
            "id",
        )
    };
    assert_eq!(compute_id("a", 1, NOW_MS), compute_id("a", 1, NOW_MS + 1));
    assert_ne!(compute_id("a", 1, NOW_MS), compute_id("a", 2, NOW_MS));
    assert_ne!(compute_id("a", 1, NOW_MS), compute_id("b", 1, NOW_MS));
}

#[test]
fn a_dead_letter_too_large_for_its_topic_becomes_a_marked_pointer() {
    let mut pipeline = build_default_pipeline(DLQ);
    let padding = vec![b'x'; 990];
    let mut long_key = build_event(b"{");
    long_key.record.key = Some(&padding);
    for (event, keeps_key) in [(build_event(&padding), true), (long_key, false)] {
        let result = pipeline.process_event(&build_input(&event), &build_size_limit(2, 1024));
        let dead_letter = get_record(&result.outputs[0]);
        assert_eq!((result.outcome, result.dead_letter_rejection), (RecordOutcome::DeadLettered, None));
        assert_eq!(dead_letter.value.unwrap(), br#"{"pointer":{"topic":"in","partition":7,"offset":42}}"#);
        assert_eq!(
            (get_error_header(&result, "pointer").as_str(), dead_letter.key == event.record.key),
            ("true", keeps_key)
        );
    }
    assert!(
        pipeline
            .process_event(&build_input(&build_event(b"{")), &build_size_limit(2, 10))
            .dead_letter_rejection
            .is_some()
    );
}

#[test]
fn rejection_does_not_affect_other_egresses_unless_it_cancels_the_job() {
    for (mode, outcome, expected) in [
        (CANCEL, RecordOutcome::Canceled, &[][..]),
        (SKIP, RecordOutcome::Skipped, &[0]),
        (DLQ, RecordOutcome::DeadLettered, &[0, 2]),
    ] {
        let mut pipeline = build_default_pipeline(mode);
        let result = pipeline.process_event(&build_input(&build_event(b"{}")), &build_size_limit(1, 1));
        assert_eq!((result.outcome, &list_egress_indices(&result)[..]), (outcome, expected));
        let error = result.error.unwrap();
        assert_eq!((error.stage, error.code, &*error.uid), (ErrorStage::Deliver, RecordErrorCode::RecordTooLarge, "B"));
        if mode == DLQ {
            assert_eq!(get_error_header(&result, "missed"), "B#0");
        }
    }
}

#[test]
fn sink_rejections_are_merged_with_earlier_ones_in_routing_order() {
    let [egress_a, egress_b] = [0, 1].map(EgressId::new);
    // `A` stands for an asynchronous sink that rejects its first result.
    for (sent_egresses, expected_unreached) in [(&[egress_a][..], "A,B"), (&[egress_a, egress_a], "B")] {
        let (mut first, mut second) = (build_default_pipeline(DLQ), build_default_pipeline(DLQ));
        let event = build_event(b"{}");
        let result = first.process_event(&build_input(&event), &build_size_limit(egress_b.index(), 1));
        let result = ProcessingResult { outputs: &result.outputs[1..], ..result };
        let rejections =
            vec![OutputRejection { egress_id: egress_a, result_index: 0, reason: SinkRejection::NotAnObject }];
        let merged =
            second.handle_sink_rejections(&build_input(&event), &result, sent_egresses, rejections, &AcceptAll);
        assert_eq!(list_egress_indices(&merged), [2]);
        let headers = ["uid", "code", "missed", "unreached"].map(|name| get_error_header(&merged, name));
        assert_eq!(headers, ["A", "not-an-object", "A#0,B#0", expected_unreached]);
    }
}

#[test]
fn may_skip_applies_only_to_its_event() {
    let mut pipeline = build_default_pipeline(CANCEL);
    let mut counters = EventCounters::default();
    for (may_skip, bytes, outcome) in [
        (true, "{", RecordOutcome::Skipped),
        (false, "{", RecordOutcome::Canceled),
        (true, "1", RecordOutcome::Delivered),
        (false, "{", RecordOutcome::Canceled),
    ] {
        let event = build_event(bytes.as_bytes());
        let input = PipelineInput { may_skip, ..build_input(&event) };
        assert_eq!(pipeline.process_event(&input, &AcceptAll).outcome, outcome);
        counters.count_outcome(outcome);
    }
    assert_eq!(counters, EventCounters { read: 2, delivered: 1, skipped: 1, ..EventCounters::default() });
}

#[test]
fn scripts_read_any_key_and_headers_through_kafka() {
    let script = json!({"type": "jslt-inline", "expression": "$kafka"});
    let mut pipeline =
        build_pipeline(CANCEL, json!({}), json!({"transformer": script, "key": "drop", "headers": "drop"}));
    let record = get_record(&pipeline.process_event(&build_input(&build_event(b"{}")), &AcceptAll).outputs[1]);
    assert_eq!((record.key, record.headers, record.timestamp), (None, &[][..], Some(1000)));
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(record.value.unwrap()).unwrap(),
        json!({
            "topic": "in", "partition": 7, "offset": 42, "key": {"base64": "a/8="}, "timestamp": 1000,
            "headers": {"\u{fffd}": {"base64": "/g=="}, "twice": "2", "none": null},
        })
    );
}
