//! Usage errors, shell completions and man pages.

use std::process::Command;

use crate::program::{run_cli, run_to_completion};

#[test]
fn a_usage_error_exits_2_and_prints_to_stderr() {
    let result = run_cli(&["procesing-app"], "");
    assert_eq!((result.exit_code, result.stdout.as_str()), (2, ""));
    assert!(result.stderr.contains("processing-app"), "{result:?}");
}

#[test]
fn completions_include_the_flags_of_nested_commands() {
    for shell in ["zsh", "fish"] {
        let result = run_cli(&["completions", shell], "");
        assert_eq!(result.exit_code, 0, "{result:?}");
        assert!(result.stdout.contains("skip-failed"), "{shell}");
    }
}

#[test]
fn bash_completes_the_flag_of_a_nested_command() {
    let script = run_cli(&["completions", "bash"], "").stdout;
    let invoke_completion = r#"
        [[ $(complete -p management-cli) =~ -F\ ([^ ]+) ]]
        COMP_WORDS=(management-cli processing-jobs resume --sk) COMP_CWORD=3
        "${BASH_REMATCH[1]}" management-cli --sk resume
        echo "${COMPREPLY[@]}""#;
    let result = run_to_completion(&mut Command::new("bash"), script + invoke_completion);
    assert_eq!(result.stdout, "--skip-failed\n", "{result:?}");
}

#[test]
fn each_command_has_a_man_page() {
    let directory = tempfile::tempdir().unwrap();
    let output_directory = directory.path().join("man1");
    let result = run_cli(&["man-pages", "--directory", output_directory.to_str().unwrap()], "");
    assert_eq!(result.exit_code, 0, "{result:?}");
    let read_page = |name| std::fs::read_to_string(output_directory.join(name)).unwrap();
    assert!(read_page("management-cli.1").contains(r"dead\-letters"));
    assert!(read_page("management-cli-dead-letters-replay.1").contains(r"\-\-dry\-run"));
}
