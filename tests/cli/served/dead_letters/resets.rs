//! Dead letters of a job whose offsets were rewound by a reset or a restore.

use serde_json::json;

use crate::served::support::summing_app::*;
use crate::served::support::*;

on_both_brokers!(event_reprocessed_after_a_reset_is_replayed_once, replay_invalidated_by_a_restore_can_be_repeated,);

const REPLAY_WITH_FIX: &str = r#"replay --fix={"n":10,*:.}"#;

fn build_invalid_event() -> serde_json::Value {
    build_sum_event("a", "ten", now_ms(), false)
}

fn event_reprocessed_after_a_reset_is_replayed_once(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_summing_app(DLQ_MODE));
    server.produce_events(&[build_sum_event("a", 1, 0, false), build_invalid_event()]);
    server.wait_for_zero_lag();
    server.assert_success("processing-jobs reset --name=app --to=earliest --drop-state");
    server.wait_for_zero_lag();
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { unresolved: 2, ..Default::default() });

    assert_eq!(server.resolve_dead_letters(REPLAY_WITH_FIX), json!({"delivered": 1, "left": 1}));
    assert_eq!(server.wait_for_last_summaries()["a"], SumSummary::new("open", 2, 11));
    let unresolved_reason = server.run_dead_letters_command(REPLAY_WITH_FIX)["leftBecause"].to_string();
    assert_contains(&unresolved_reason, "reset or restore");
    let forced = server.resolve_dead_letters(&format!("{REPLAY_WITH_FIX} --force"));
    assert_eq!(forced, json!({"delivered": 1}));
}

fn replay_invalidated_by_a_restore_can_be_repeated(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_summing_app(DLQ_MODE));
    let produce_invalid_event = || {
        server.produce_events(&[build_invalid_event()]);
        server.wait_for_zero_lag();
    };
    produce_invalid_event();
    server.resolve_dead_letters(REPLAY_WITH_FIX);
    produce_invalid_event();
    let location = server.assert_success("processing-jobs savepoint --name=app").stdout;
    produce_invalid_event();
    assert_eq!(server.resolve_dead_letters(REPLAY_WITH_FIX), json!({"delivered": 2}));
    assert_eq!(server.wait_for_last_summaries()["a"], SumSummary::new("open", 3, 30));

    // The savepoint includes the first replay. The second dead letter becomes unresolved again,
    // and the third event is reprocessed and fails again.
    server.assert_success(&format!("processing-jobs restore --name=app --location={location}"));
    server.wait_for_zero_lag();
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { unresolved: 2, replayed: 2, ..Default::default() });
    assert_eq!(server.resolve_dead_letters(REPLAY_WITH_FIX), json!({"delivered": 2}));
    assert_eq!(
        server.consume_summaries_by_id()["a"][3..],
        [SumSummary::new("open", 2, 20), SumSummary::new("open", 3, 30)]
    );
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { replayed: 4, ..Default::default() });
}
