//! Terminal escape sequences in events, headers and names are escaped in command output.

use serde_json::json;

use crate::served::support::*;

/// Markup, the 7-bit and 8-bit "clear screen" sequences, and a carriage return.
const CONTROL_TEXT: &str = "<b>\x1b[2J\u{9b}2J\r";

#[track_caller]
fn assert_escaped(text: &str) {
    assert_contains(text, "<b>");
    let is_control = |character: char| character.is_control() && character != '\n';
    assert!(!text.contains(is_control), "{text:?}");
}

#[test]
fn control_characters_are_escaped_in_every_table() {
    let server = TestServer::start_new(Backend::Embedded);
    let assert_output_escaped = |command: &str| {
        let output = server.assert_success(command);
        assert_escaped(&(output.stdout + &output.stderr));
    };
    let build_app = |mode, script| {
        let mut app = build_passthrough_app(mode);
        app["egresses"][0]["transformer"] = build_inline_jslt(script);
        app
    };
    let value = json!({CONTROL_TEXT: CONTROL_TEXT, "text": CONTROL_TEXT}).to_string();
    let record = [json!({"key": CONTROL_TEXT, "headers": [[CONTROL_TEXT, CONTROL_TEXT]], "value": value})];

    server.apply_app(&build_app(CANCEL_MODE, "error(.text)"));
    server.produce_records("@in", &record);
    server.wait_for_job_state("CANCELED");
    assert_output_escaped("processing-jobs describe --name=app");

    server.apply_app(&build_app(DLQ_MODE, "error(.text)"));
    server.wait_for_read_count(1);
    assert_output_escaped("dead-letters summary --name=app");
    assert_output_escaped("dead-letters show --name=app");
    assert_output_escaped("dead-letters replay --name=app --dry-run");

    server.apply_app(&build_app(DLQ_MODE, "."));
    assert_output_escaped("dead-letters replay --name=app --dry-run");
    server.write_app("next", &build_app(DLQ_MODE, "{}"));
    assert_output_escaped("processing-app diff --name=app --directory=next");

    let tap = server.spawn_command("processing-jobs tap --name=app --uid=E1");
    tap.stderr.wait_for_line("\"E1\"");
    server.produce_records("@in", &record);
    assert_escaped(&[(); 3].map(|()| tap.stdout.read_line()).join("\n"));

    for command in ["processing-app create", "processing-jobs describe"] {
        let mut command = server.build_command(command);
        let output = crate::program::run_to_completion(command.arg(format!("--name={CONTROL_TEXT}")), "");
        assert_ne!(output.exit_code, 0);
        assert_escaped(&output.stderr);
    }
}
