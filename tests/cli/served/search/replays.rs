//! Replaying dead letters into an index.

use serde_json::{Value, json};

use super::{TestIndex, produce_keyed_events, write_mapping};
use crate::served::support::{Backend, DLQ_MODE, ResolutionCounts};

#[test]
#[ignore = "needs OpenSearch"]
fn replay_is_indexed_unless_a_later_event_wrote_the_same_id() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    let app = index.build_app(DLQ_MODE);
    server.apply_app(&app);
    let build_event = |id: &str, n: Value| json!({"id": id, "n": n});
    let rejected_events = ["alone", "before", "after"].map(|id| build_event(id, json!("text")));
    produce_keyed_events(&server, "k", &rejected_events);
    produce_keyed_events(&server, "k", &[build_event("before", json!(1))]);
    server.wait_for_read_count(4);
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { unresolved: 3, ..Default::default() });

    // The new mapping rolls the index over.
    write_mapping(&server, json!({"n": {"type": "keyword"}}));
    server.apply_app(&app);
    produce_keyed_events(&server, "k", &[build_event("after", json!(2))]);
    server.wait_for_read_count(5);
    server.resolve_dead_letters("replay");
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { replayed: 3, ..Default::default() });
    let documents = index.fetch_documents("@");
    let indexed_values = ["alone", "before", "after"].map(|id| &documents[id]["n"]);
    assert_eq!(json!(indexed_values), json!(["text", 1, 2]));
    assert_eq!(server.consume_values("@out").len(), 5);
}
