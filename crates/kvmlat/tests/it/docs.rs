//! The manual stays true: its commands print what it shows, and its links lead somewhere.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{kvmlat, repo};

fn pages() -> Vec<PathBuf> {
    let mut pages: Vec<_> = fs::read_dir(repo("docs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.extend([repo("README.md"), repo("traces/README.md")]);
    pages
}

/// The commands of a page's `console` blocks, each with the lines shown under it.
fn examples(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut examples: Vec<(_, Vec<_>)> = Vec::new();
    let blocks = page.split("```console\n").skip(1).filter_map(|rest| rest.split("```").next());
    for line in blocks.flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => examples.push((command, Vec::new())),
            None => examples.last_mut().expect("a console block starts with a command").1.push(line),
        }
    }
    examples
}

/// Whether `printed` is what is `shown`, where a line of `...` stands for any number of lines.
fn shows(shown: &[&str], printed: &[&str]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((line, rest)) if line.trim() == "..." => {
            (0..=printed.len()).any(|skipped| shows(rest, &printed[skipped..]))
        }
        Some((line, rest)) => printed.first() == Some(line) && shows(rest, &printed[1..]),
    }
}

#[test]
fn commands_print_what_the_manual_shows() {
    let binaries = Path::new(env!("CARGO_BIN_EXE_kvmlat")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let (mut run, mut stale) = (0, String::new());
    for page in pages() {
        // Each page starts in a directory of its own, which looks like the repository's root.
        let root = tempfile::tempdir().unwrap();
        ["traces", "fixtures"].iter().for_each(|name| symlink(repo(name), root.path().join(name)).unwrap());
        for (command, shown) in examples(&fs::read_to_string(&page).unwrap()) {
            let script = format!("exec 2>&1; {command}");
            let output = Command::new("sh")
                .args(["-c", &script])
                .current_dir(&root)
                .env("PATH", &path)
                .env("NO_COLOR", "1")
                .output();
            let printed = String::from_utf8(output.unwrap().stdout).unwrap();
            if !shows(&shown, &printed.lines().collect::<Vec<_>>()) {
                stale += &format!("\n{} is out of date. It should show:\n$ {command}\n{printed}", page.display());
            }
            run += 1;
        }
    }
    assert!(stale.is_empty() && run > 0, "{stale}");
}

/// The names by which a link can lead to the headings of a page.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    fs::read_to_string(page).unwrap().lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn links_lead_to_files_and_the_readme_lists_every_page() {
    let readme = fs::read_to_string(repo("README.md")).unwrap();
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let exists = || target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.to_owned()));
            assert!(link.contains("://") || exists(), "{} links to {link}", page.display());
        }
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("(docs/{name})")), "the README does not list {name}");
    }
}

#[test]
fn every_help_has_examples() {
    let help = |command: &[&str]| {
        String::from_utf8(kvmlat().args(command).arg("--help").assert().success().get_output().stdout.clone()).unwrap()
    };
    let top = help(&[]);
    let listed = top.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .filter(|&name| name != "help")
        .collect();
    assert!(top.contains("Examples:") && commands.contains(&"report"));
    for command in commands {
        assert!(help(&[command]).contains("Examples:"), "kvmlat {command} --help");
    }
}

#[test]
fn the_json_schema_is_that_of_the_report() {
    let (file, schema) = (repo("docs/report.schema.json"), schemars::schema_for!(kvmlat_model::report::Report));
    let current = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&file, &current).unwrap();
    }
    assert!(fs::read_to_string(file).unwrap() == current, "run this test with UPDATE_SCHEMA=1, and review the change");
}
