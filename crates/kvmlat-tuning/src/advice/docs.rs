//! Writes the catalogue as the reference part of docs/causes.md, and keeps the page equal to it.

use std::collections::BTreeSet;
use std::fmt::Write;

use kvmlat_model::cause::Access;

use super::catalogue::{GROUPS, entries};
use super::entry::{Entry, Remedy};
use super::placeholders::stand_in;
use super::sign::{Pattern, Sign};
use crate::settings::finding::distinct;
use crate::settings::launcher::capitalised;

const MARK: &str = "<!-- The rest is generated from crates/kvmlat-tuning/src/advice/catalogue. -->\n";

fn filled(text: &str) -> String {
    let piece =
        |piece: &str| piece.split_once('}').map_or(piece.into(), |(key, rest)| format!("{}{rest}", stand_in(key)));
    text.split('{').map(piece).collect()
}

fn any_of(words: impl Iterator<Item = impl std::fmt::Display>) -> String {
    words.map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

/// What fits `pattern`, in words. `None` if anything does.
fn fitting(pattern: Pattern) -> Option<String> {
    Some(match pattern {
        Pattern::Any => return None,
        Pattern::Missing => "missing".into(),
        Pattern::UnnamedFunction => "missing, or only an address".into(),
        Pattern::Kernel(globs) => any_of(globs.split('|')),
        Pattern::Terms(terms) => any_of(terms.iter().map(|term| term.as_str())),
        Pattern::Vectors(vectors) => any_of(vectors.iter().map(|&vector| Access::Vector(vector))),
        Pattern::ApicRegisters(registers) => any_of(registers.iter().map(|&one| Access::Apic(one))) + " or its MSR",
        Pattern::AnyApicAccess => "a local APIC register, or the TSC deadline".into(),
        Pattern::PerformanceCounter => "a performance counter's MSR".into(),
        Pattern::PageFault => "`page fault`".into(),
        Pattern::AnyAddress => "any address".into(),
        Pattern::AnyPort => "any port".into(),
        Pattern::Devices(devices) => any_of(devices.iter().map(|device| device.as_str())),
    })
}

/// `kind` name (detail), where a part that fits anything is left out.
fn sign(&Sign(kind, name, detail): &Sign) -> String {
    let name = fitting(name).map(|words| format!(" {words}")).unwrap_or_default();
    let detail = fitting(detail).map(|words| format!(" ({words})")).unwrap_or_default();
    let rest = if name.is_empty() && detail.is_empty() { "other " } else { "" };
    format!("{rest}*{}*{name}{detail}", kind.as_str())
}

fn described(remedy: &Remedy) -> String {
    let mut sentences = vec![capitalised(&filled(&remedy.text(None)))];
    sentences.extend(remedy.since.map(|feature| format!("From Linux {}.", feature.first_release())));
    sentences.extend(remedy.until.map(|feature| format!("Before Linux {}.", feature.first_release())));
    if remedy.risk.is_some() {
        sentences.push("[Risky](#preconditions).".into());
    }
    sentences.join(" ")
}

fn links<'a>(anchors: impl Iterator<Item = &'a str>) -> String {
    anchors.map(|anchor| format!("[{anchor}](#{anchor})")).collect::<Vec<_>>().join(", ")
}

fn section(page: &mut String, entry: &Entry) -> std::fmt::Result {
    write!(page, "\n### {}\n\n{}.", entry.id, entry.title)?;
    let mut signs: Vec<_> = entry.signs.iter().map(sign).collect();
    signs.extend(entry.pattern.map(|(words, _)| words.to_owned()));
    match signs.is_empty() {
        true => write!(page, " **Check:** {}", filled(entry.check))?,
        false => write!(page, " **Signs:** {}.", signs.join("; "))?,
    }
    if !entry.candidates.is_empty() {
        write!(page, "\n**Candidates:** {}.", links(entry.candidates.iter().copied()))?;
    }
    writeln!(page, "\n")?;
    let mut shared = distinct(entry.remedies.iter().map(|remedy| remedy.name));
    shared.retain(|name| !name.is_empty());
    for own in entry.remedies.iter().filter(|remedy| remedy.name.is_empty()) {
        writeln!(page, "- {}", described(own))?;
    }
    if !shared.is_empty() {
        writeln!(page, "- {}", links(shared.into_iter()))?;
    }
    if entry.otherwise != super::entry::ENTRY.otherwise {
        writeln!(page, "- Otherwise: {}", filled(entry.otherwise))?;
    }
    Ok(())
}

fn reference() -> Result<String, std::fmt::Error> {
    let mut page = String::from("\n## Shared remedies\n");
    let mut names = BTreeSet::new();
    for remedy in entries().flat_map(|entry| entry.remedies) {
        if !remedy.name.is_empty() && names.insert(remedy.name) {
            writeln!(page, "\n### {}\n\n{}", remedy.name, described(remedy))?;
        }
    }
    for group in GROUPS {
        writeln!(page, "\n## {}", group.heading)?;
        for entry in group.entries {
            section(&mut page, entry)?;
        }
    }
    Ok(page)
}

#[test]
fn the_page_of_causes_equals_the_catalogue() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/causes.md");
    let found = std::fs::read_to_string(path).unwrap();
    let page = [found.split_once(MARK).expect("the page has lost its mark").0, MARK, &reference().unwrap()].concat();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, page).unwrap();
    }
    assert!(page == found, "docs/causes.md is stale; run `UPDATE_DOCS=1 cargo test -p kvmlat-tuning --lib advice`");
}

#[test]
fn a_remedy_that_entries_share_has_a_name_that_no_entry_has() {
    let mut texts = BTreeSet::new();
    for remedy in entries().flat_map(|entry| entry.remedies) {
        assert!(!remedy.name.is_empty() || texts.insert(described(remedy)), "{}", described(remedy));
        assert!(entries().all(|entry| entry.id != remedy.name), "{}", remedy.name);
    }
}

#[test]
fn every_placeholder_is_known_and_reads_as_words_outside_commands() {
    for entry in entries() {
        let remedies = entry.remedies.iter().flat_map(|remedy| [remedy.text(None), remedy.cost.into()]);
        for text in remedies.chain([entry.otherwise.into(), entry.check.into()]) {
            assert!(!filled(&text).contains('?'), "{text}");
            assert!(!filled(&text).split('`').step_by(2).any(|prose| prose.contains('<')), "{text}");
        }
    }
}
