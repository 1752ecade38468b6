//! Compares what other programs and other versions depend on with the files in `test-data/golden`.
//!
//! `MILLRACE_UPDATE_GOLDEN=1` rewrites the files in `visible`. Nothing rewrites those in `stored`.

mod command_line;
pub mod kafka_fixture;
mod rolling_upgrade;
mod running_job;
mod schemas;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use similar::TextDiff;

use crate::served::management::access::build_request;

fn get_golden_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("test-data/golden").join(name)
}

/// Compares `actual` with the golden file `name`, such as `visible/metrics.txt`.
#[track_caller]
pub fn assert_golden(name: &str, actual: &str) {
    let (path, is_visible) = (get_golden_path(name), name.starts_with("visible/"));
    if is_visible && std::env::var_os("MILLRACE_UPDATE_GOLDEN").is_some() {
        return fs::write(path, actual).unwrap();
    }
    let expected = fs::read_to_string(path)
        .unwrap_or_else(|error| panic!("cannot read {name} ({error}); the actual text is:\n{actual}"));
    let advice = match is_visible {
        true => "if the change is intended, set MILLRACE_UPDATE_GOLDEN=1",
        false => "released versions depend on this format",
    };
    let diff = TextDiff::from_lines(expected.as_str(), actual);
    assert!(actual == expected, "{name} differs; {advice}:\n{}", diff.unified_diff());
}

/// Sorts `lines`, and ends each with a line break.
pub fn join_sorted(lines: impl IntoIterator<Item = String>) -> String {
    let mut lines = Vec::from_iter(lines.into_iter().map(|line| line + "\n"));
    lines.sort();
    lines.concat()
}

/// Requests `path` as the local admin of the server that runs from `home_directory`.
fn fetch_as_local_admin(home_directory: &Path, path: &str) -> String {
    let login = fs::read(home_directory.join("server.json")).unwrap();
    let login: Value = serde_json::from_slice(&login).unwrap();
    let [url, username, password] = ["url", "username", "password"].map(|key| login[key].as_str().unwrap());
    let request = build_request(reqwest::Method::GET, url, path).basic_auth(username, Some(password));
    request.send().unwrap().error_for_status().unwrap().text().unwrap()
}
