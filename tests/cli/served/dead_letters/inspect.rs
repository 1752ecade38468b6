//! `dead-letters summary`, `list`, `show` and `export`.

use serde_json::{Value, json};

use super::{apply_doubling_app, get_column};
use crate::program::run_to_completion;
use crate::served::support::*;

on_both_brokers!(dead_letters_are_grouped_filtered_paginated_and_shown);

fn dead_letters_are_grouped_filtered_paginated_and_shown(backend: Backend) {
    let server = TestServer::start_new(backend);
    apply_doubling_app(&server);
    assert_eq!(server.get_resolution_counts(), ResolutionCounts::default());
    server.produce_lines("@dlq", "record from another producer");
    let events = [r#"{"n": "one"}"#, r#"{"n": 2}"#, r#"{"n": 3,, }"#, r#"{"n": "\u001b[2J"}"#];
    server.produce_lines("@in", events.join("\n"));
    server.wait_for_read_count(4);

    let summary = server.run_dead_letters_command("summary");
    let causes = ["count", "code", "uid", "script"].map(|field| get_column(&summary["causes"], field));
    let expected = json!([[2, 1], ["bad-value", "invalid-json"], ["E1", "I1"], ["double.jslt:3", null]]);
    assert_eq!((json!(causes), &summary["foreignRecords"]), (expected, &json!(1)));
    let table = server.assert_success("dead-letters summary --name=app").stdout;
    assert_contains(&table, "3 dead letters: 3 unresolved, 0 replayed, 0 discarded");

    let first_page = server.run_dead_letters_command("list --limit=2");
    let last_page = server.run_dead_letters_command(&format!("list --after={}", first_page["next"].as_str().unwrap()));
    let offsets = [&first_page, &last_page].map(|page| get_column(&page["deadLetters"], "offset"));
    assert_eq!(json!([offsets, first_page["total"], last_page["next"]]), json!([[[0, 2], [3]], 3, null]));
    let id = first_page["deadLetters"][1]["id"].as_str().unwrap();
    for (filter, offsets) in [
        (format!("--id={}", &id[..8]).as_str(), json!([2])),
        ("--code=bad-value", json!([0, 3])),
        ("--stage=deserialize", json!([2])),
        ("--uid=E1 --script=double.jslt:3 --since=1h", json!([0, 3])),
        ("--uid=E1 --stage=select", json!([])),
        ("--until=1h", json!([])),
        ("--since=2999-01-01T00:00:00Z", json!([])),
    ] {
        let list = server.run_dead_letters_command(&format!("list {filter}"));
        assert_eq!(get_column(&list["deadLetters"], "offset"), offsets, "{filter}");
    }

    let details = server.assert_success(&format!("dead-letters show --name=app --id={id}")).stdout;
    assert_contains(&details, "  {\"n\": 3,, }\n          ^ byte 8");
    // `show` prints the script of the version that failed, not of the deployed version.
    server.write_file("app/double.jslt", "{}");
    server.assert_success("processing-app apply --name=app --directory=app");
    let details = server.assert_success("dead-letters show --name=app").stdout;
    assert_contains(&details, "  2 | {\n> 3 |   \"n\": number(.n) * 2\n");
    assert!(!server.assert_success("dead-letters list --name=app").stdout.contains('\x1b'));

    let export = server.assert_success("dead-letters export --name=app").stdout;
    let lines: Value = export.lines().map(|line| line.parse::<Value>().unwrap()).collect();
    assert_eq!(get_column(&lines, "raw"), json!([null, events[2], null]));
    assert_eq!(lines[0]["value"], json!({"n": "one"}));
}

#[test]
fn invalid_arguments_are_rejected_and_viewers_see_no_event_content() {
    let mut server = TestServer::new(Backend::Embedded);
    server.start(json!({"users": [{"name": "dashboard", "role": "viewer", "password": "viewer-secret"}]}));
    server.apply_app(&build_passthrough_app(SKIP_MODE));
    server.assert_failure("dead-letters summary --name=app", 1, "\"deadLetterQueue\"");
    apply_doubling_app(&server);
    server.produce_lines("@in", r#"{"n": "hunter2"}"#);
    server.wait_for_read_count(1);
    server.write_file("twice.jsonl", server.assert_success("dead-letters export --name=app").stdout.repeat(2));
    server.write_file("events.jsonl", r#"{"n": 1}"#);
    server.write_file("empty.jsonl", "");
    for (arguments, exit_code, expected_error) in [
        ("list --name=other", 1, "no app \"other\""),
        ("list --name=app --since=yesterday", 2, "\"yesterday\""),
        ("list --name=app --limit=0", 2, "1 to 10000"),
        ("list --name=app --after=7", 2, "`after`"),
        ("discard --name=app --id=", 2, "32 hexadecimal digits"),
        ("replay --name=app --id=00000000", 1, "id 00000000"),
        ("replay --name=app --fix={", 2, "does not compile"),
        ("replay --name=app --file=twice.jsonl", 2, "twice.jsonl:2"),
        ("replay --name=app --file=events.jsonl", 2, "line of `dead-letters export`"),
        ("replay --name=app --file=empty.jsonl", 2, "empty.jsonl contains no"),
    ] {
        server.assert_failure(&format!("dead-letters {arguments}"), exit_code, expected_error);
    }
    server.assert_success("processing-jobs cancel --name=app");
    server.assert_failure("dead-letters replay --name=app", 1, "`processing-jobs resume`");
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { unresolved: 1, ..Default::default() });

    for (action, exit_code) in
        [("summary", 0), ("list", 0), ("show", 1), ("export", 1), ("replay --dry-run", 1), ("discard", 1)]
    {
        let mut command = server.build_command(&format!("dead-letters {action} --name=app --output=json"));
        command.envs([("MILLRACE_USERNAME", "dashboard"), ("MILLRACE_PASSWORD", "viewer-secret")]);
        let output = run_to_completion(&mut command, "");
        assert!(output.exit_code == exit_code && !format!("{output:?}").contains("hunter2"), "{action}: {output:?}");
        assert_contains(&(output.stdout + &output.stderr), if exit_code == 0 { "bad-value" } else { "viewer" });
    }
}
