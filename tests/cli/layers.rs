//! Each top-level module of `src` imports only the layers before it.

use std::collections::BTreeSet;
use std::path::Path;

use regex::Regex;

/// The same order as in `docs/architecture.md`.
const LAYERS: [&str; 20] = [
    "model",
    "format",
    "app_config",
    "expr",
    "plan",
    "pipeline",
    "local",
    "http_client",
    "broker",
    "registry",
    "state",
    "sink",
    "telemetry",
    "runtime",
    "processors",
    "supervisor",
    "api",
    "admin",
    "server",
    "cli",
];

/// The top-level modules in paths such as `crate::a::B` and `crate::{a::{B, C}, d}`.
fn find_imported_modules(source: &str) -> BTreeSet<String> {
    let comments = Regex::new("(?m)^ *//.*").unwrap();
    let paths = Regex::new(r"\bcrate::(?:(\w+)|\{([^;]*))").unwrap();
    let first_segments = Regex::new(r"\{[^}]*\}|::\w*|(\w+)").unwrap();
    let code = comments.replace_all(source, "");
    let lists = paths.captures_iter(&code).filter_map(|path| path.get(1).or(path.get(2)));
    let segments = lists.flat_map(|list| first_segments.captures_iter(list.as_str()));
    segments.filter_map(|segment| Some(segment.get(1)?.as_str().into())).collect()
}

#[test]
fn finds_plain_and_grouped_imports() {
    let source = "/// [`crate::doc`]\nuse crate::a::B;\nuse crate::{c::{d, E}, f};";
    assert_eq!(Vec::from_iter(find_imported_modules(source)), ["a", "c", "f"]);
}

#[test]
fn modules_import_only_earlier_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let get_layer_index = |module: &str| {
        LAYERS.iter().position(|layer| *layer == module).unwrap_or_else(|| panic!("add `{module}` to LAYERS"))
    };
    let (mut violations, mut checked_layers) = (Vec::new(), BTreeSet::new());
    // Depth 1 has the crate roots and the golden tests, which may import every layer.
    for entry in walkdir::WalkDir::new(&root).min_depth(2) {
        let path = entry.unwrap().into_path();
        if path.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let relative_path = path.strip_prefix(&root).unwrap();
        let layer_index = get_layer_index(relative_path.iter().next().unwrap().to_str().unwrap());
        checked_layers.insert(layer_index);
        for module in find_imported_modules(&std::fs::read_to_string(&path).unwrap()) {
            if get_layer_index(&module) > layer_index {
                violations.push(format!("{} imports {module}", relative_path.display()));
            }
        }
    }
    assert_eq!(violations, Vec::<String>::new());
    assert_eq!(checked_layers.len(), LAYERS.len());
}
