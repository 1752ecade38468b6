//! Index creation at deploy time, and document ids across partitions and rollovers.

use serde_json::{Value, json};

use super::{TestIndex, get_search_egress, produce_keyed_events, write_mapping};
use crate::served::support::{APPLY_COMMAND, Backend, DLQ_MODE, OutcomeCounts, SKIP_MODE, assert_contains, wait_until};

#[test]
#[ignore = "needs OpenSearch"]
fn deploy_creates_the_index_and_rolls_over_only_for_a_changed_mapping() {
    let index = TestIndex::new();
    let (server, name) = (index.start_server(Backend::Embedded, &index.url), &index.name);
    let mut app = index.build_app(SKIP_MODE);
    get_search_egress(&mut app)["settings"] = json!({"filename": "settings.json"});
    server.write_file("app/settings.json", r#"{"number_of_replicas": 0}"#);
    let sources = json!({"id": name, "monitoringSources": [{"id": "s", "elasticsearchIndex": name}]});
    server.write_file("app/monitoring-sources.json", sources.to_string());
    server.write_app("app", &app);

    let stderr = server.assert_success(&format!("{APPLY_COMMAND} --dry-run")).stderr;
    assert_contains(&stderr, &format!("Would create index \"{name}-idx-"));
    assert!(index.list_indices("@*").is_empty());
    let stderr = server.assert_success(APPLY_COMMAND).stderr;
    assert_contains(&stderr, "E1 writes topic \"out\": EXACTLY_ONCE");
    assert_contains(&stderr, &format!("S writes index \"{name}\": AT_LEAST_ONCE"));
    let initial_indices = index.list_indices("@");
    assert!(
        initial_indices.len() == 1 && initial_indices[0].ends_with("-000001") && stderr.contains(&initial_indices[0])
    );
    assert_eq!(index.list_indices("@-write"), initial_indices);
    let settings = index.send_request("GET @/_settings", Value::Null);
    assert_eq!(settings[&initial_indices[0]]["settings"]["index"]["number_of_replicas"], "0");
    let document_path = "icp4ba-bai-store-monitoring-sources/_doc/@";
    let document = &index.send_request(&format!("GET {document_path}"), Value::Null)["_source"];
    assert_eq!((&document["name"], &document["monitoringSources"]), (&json!("app"), &sources["monitoringSources"]));

    // The same mapping, reordered and without the `mappings` wrapper.
    server.write_file("app/mapping.json", r#"{"properties": {"n": {"type": "long"}}, "dynamic": false}"#);
    server.assert_success(APPLY_COMMAND);
    write_mapping(&server, json!({"n": {"type": "lung"}}));
    server.assert_failure(APPLY_COMMAND, 2, "lung");
    assert_eq!(index.list_indices("@"), initial_indices);

    write_mapping(&server, json!({"n": {"type": "keyword"}}));
    server.assert_success(APPLY_COMMAND);
    index.send_request("POST @-write/_rollover", Value::Null);
    server.assert_success("processing-app deploy --name=app");
    let (backing_indices, mappings) = (index.list_indices("@"), index.send_request("GET @/_mapping", Value::Null));
    let types =
        backing_indices.iter().map(|backing_index| &mappings[backing_index]["mappings"]["properties"]["n"]["type"]);
    assert_eq!(Vec::from_iter(types), ["long", "keyword", "keyword"]);
    index.send_request(&format!("DELETE {document_path}"), Value::Null);
}

#[test]
#[ignore = "needs OpenSearch"]
fn document_id_is_unique_across_rollovers() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    server.apply_app(&index.build_app(DLQ_MODE));
    let mut read_count = 0;
    let mut index_documents = |ids: &[&str], n: Value| {
        produce_keyed_events(&server, "k", &Vec::from_iter(ids.iter().map(|id| json!({"id": id, "n": n}))));
        read_count += ids.len() as u64;
        server.wait_for_read_count(read_count);
    };
    index_documents(&["a", "b", "c", "d"], json!(1));
    index.send_request("POST @-write/_rollover", Value::Null);
    index_documents(&["a", "b"], json!(2));
    write_mapping(&server, json!({"n": {"type": "integer"}}));
    server.assert_success(APPLY_COMMAND);
    index_documents(&["b", "c"], json!(3));
    index_documents(&["d"], json!("rejected, so the old document remains"));

    assert_eq!(index.list_indices("@").len(), 3);
    let documents = index.fetch_documents("@");
    assert_eq!(Vec::from_iter(documents.values().map(|document| &document["n"])), [2, 3, 3, 1]);
}

#[test]
#[ignore = "needs OpenSearch"]
fn last_write_wins_regardless_of_offset_or_stored_version() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    server.apply_app(&index.build_app(SKIP_MODE));
    let put_high_version = "PUT @-write/_doc/ahead?version_type=external&version=9000000000000000000";
    index.send_request(put_high_version, json!({"n": 0}));
    let events = (0..5000).map(|n| json!({"id": format!("hot{}", n % 3), "n": n}));
    produce_keyed_events(&server, "a", &Vec::from_iter(events));
    server.wait_for_read_count(5000);
    let late_events = [("hot0", -1), ("ahead", 1), ("ahead", 2)].map(|(id, n)| json!({"id": id, "n": n}));
    produce_keyed_events(&server, "c", &late_events);
    assert_eq!(server.wait_for_read_count(5003), OutcomeCounts { delivered: 5003, ..Default::default() });

    let records = server.consume_records("@in");
    assert!(records.iter().any(|record| record["key"] == "c" && record["offset"] == 0));
    let documents = index.fetch_documents("@");
    assert_eq!(Vec::from_iter(documents.values().map(|document| &document["n"])), [2, -1, 4999, 4997]);
}

#[test]
#[ignore = "needs OpenSearch"]
fn default_ids_are_stable_on_reprocessing_and_change_with_a_recreated_topic() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    let mut app = index.build_app(SKIP_MODE);
    get_search_egress(&mut app)["index"] = json!({"name": index.name});
    server.apply_app(&app);
    let multiline_record = json!({"key": "k", "value": "{\r\n  \"text\": \"a\\nb\"\n}\n"});
    server.produce_records("@in", &[multiline_record.clone(), multiline_record.clone()]);
    server.wait_for_read_count(2);
    let documents = index.fetch_documents("@");
    assert_eq!(Vec::from_iter(documents.values()), [&json!({"text": "a\nb"}); 2]);

    server.assert_success("processing-jobs reset --name=app --to=earliest");
    wait_until("the events to be reprocessed", || (server.consume_records("@out").len() == 4).then_some(()));
    assert_eq!(index.fetch_documents("@"), documents);

    server.assert_success("processing-app undeploy --name=app");
    server.assert_success("kafka topics delete --topic=@in");
    server.assert_success("processing-app deploy --name=app");
    server.produce_records("@in", &[multiline_record]);
    wait_until("the new event", || (server.consume_records("@out").len() == 5).then_some(()));
    assert_eq!(index.fetch_documents("@").len(), 3);
}

#[test]
#[ignore = "needs OpenSearch"]
fn rejected_mapping_leaves_other_indices_unchanged() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    let mut app = index.build_app(SKIP_MODE);
    server.apply_app(&app);

    write_mapping(&server, json!({"n": {"type": "keyword"}}));
    server.write_file("app/wrong.json", r#"{"properties": {"n": {"type": "lung"}}}"#);
    let invalid_index = json!({"name": format!("{}-other", index.name), "mapping": {"filename": "wrong.json"}});
    let other_egress = json!({"uid": "T", "type": "opensearch", "index": invalid_index});
    app["egresses"].as_array_mut().unwrap().push(other_egress);
    server.write_app("app", &app);
    server.assert_failure(APPLY_COMMAND, 2, "lung");
    assert_eq!(index.list_indices("@*").len(), 1);
}
