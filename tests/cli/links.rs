//! Links between the pages of the manual.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn list_pages(directory: &str) -> impl Iterator<Item = PathBuf> {
    let files = fs::read_dir(Path::new(ROOT).join(directory)).unwrap();
    files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref()))
}

/// Reads `page` without its code blocks.
fn read_prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// Returns the anchors that GitHub generates from the headings of `page`.
fn list_anchors(page: &Path) -> Vec<String> {
    let text = read_prose(page).to_lowercase();
    let headings = text.lines().filter(|line| line.starts_with('#'));
    let to_anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().replace(' ', "-");
        title.replace(|character: char| !character.is_alphanumeric() && character != '-' && character != '_', "")
    };
    headings.map(to_anchor).collect()
}

#[test]
fn every_link_resolves_to_a_file_and_a_heading() {
    let code_or_link = Regex::new(r"`[^`]*`|\]\(([^)#]*)#?([^)]*)\)").unwrap();
    let (mut link_count, mut broken_links) = (0, Vec::new());
    for page in list_pages("").chain(list_pages("docs")) {
        let text = read_prose(&page);
        for link in code_or_link.captures_iter(&text) {
            let target = match link.get(1).map(|file| file.as_str()) {
                Some("") => page.clone(),
                Some(file) if !file.contains("://") => page.with_file_name(file),
                _ => continue,
            };
            link_count += 1;
            let anchor = link[2].to_owned();
            if !target.exists() || !(anchor.is_empty() || list_anchors(&target).contains(&anchor)) {
                broken_links.push(format!("{}: {}", page.display(), &link[0]));
            }
        }
    }
    assert!(link_count > 100 && broken_links.is_empty(), "{broken_links:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read_prose(&Path::new(ROOT).join("README.md"));
    for page in list_pages("docs") {
        let link = format!("(docs/{})", page.file_name().unwrap().display());
        assert!(readme.contains(&link), "the README lacks {link}");
    }
}
