//! The blocks that every document is made of. Their text is unescaped, and may come from a trace.
//!
//! Every format lays out every kind of block, except that text and Markdown leave pictures out.

use std::rc::Rc;

use kvmlat_model::cause::Kind;
use kvmlat_model::report::Series;

use super::chart::{Figure, Mark, PageTimeline};
use super::table::Table;

/// One part of a document.
pub enum Block {
    /// All that is said about one VM.
    Chapter(Vec<Block>),
    /// The title and the answer, with which a chapter opens.
    Banner(Vec<Block>),
    /// Blocks under a heading.
    Section(String, Vec<Block>),
    /// Blocks under a minor heading.
    Subsection(String, Vec<Block>),
    /// A section that a page shows only after a click.
    Folded(String, Vec<Block>),
    /// A section that follows the chapters, and belongs to none of them.
    Appendix(String, Vec<Block>),

    /// A chapter's title: its topic, and the name of its subject if it has one.
    Title { topic: &'static str, name: Option<String> },
    /// The answer.
    Verdict(Tone, String),
    /// An answer that stays on one line, so that `head -1` gives all of it.
    Summary(Tone, String),
    /// Sentences.
    Paragraph(String),
    /// Sentences on what to do next, set apart from what is above them.
    Hint(String),
    /// Sentences that a terminal shows on one line each.
    Lines(Vec<String>),
    /// A list of sentences.
    Bullets(Vec<String>),
    /// The meaning of the stars in the table above.
    Footnote(String),
    /// A statement that must not be overlooked.
    Notice(Statement),
    /// A list of statements, whose labels form a column.
    Statements(Vec<Statement>),
    /// The chapters that follow, each with its answer.
    Contents(Vec<ListedChapter>),
    /// The few numbers that sum a chapter up.
    KeyFigures(Vec<KeyFigure>),
    /// A table that fits the page.
    Table(Table),
    /// A table whose first column names its rows. A row that is too wide overflows, and is never wrapped.
    WideTable(Table),
    /// What to change, the most useful first.
    Remedies(Vec<Remedy>),
    /// A picture.
    Chart(Figure),
    /// A chart of latency over time, which links to the spikes of its chapter.
    SpikeChart(SpikeChart),
    /// The worst spikes, one after the other.
    Spikes(SpikeList),
}

/// How good the news is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Neutral,
    Good,
    Doubtful,
    Bad,
}

/// Sentences after a label. Backticks in them mark code.
pub struct Statement {
    pub tone: Tone,
    pub label: &'static str,
    pub text: String,
}

/// A number with its name.
pub struct KeyFigure {
    pub label: String,
    pub value: String,
    pub remark: Option<String>,
}

/// One piece of advice.
pub struct Remedy {
    /// The kind of cause that it answers, which gives it a colour.
    pub kind: Kind,
    pub title: String,
    pub statements: Vec<Statement>,
}

/// An entry in a table of contents.
pub struct ListedChapter {
    /// The chapter's place among the chapters, from 0.
    pub index: usize,
    pub name: String,
    pub tone: Tone,
    pub answer: String,
}

/// Delays over time, with a mark for each spike.
pub struct SpikeChart {
    pub figure: Figure,
    pub marks: Vec<Mark>,
    /// The command that explains a spike without a story, once its timestamp is added.
    pub command: String,
}

/// The spikes of one series of a VM, worst first.
pub struct SpikeList {
    pub series: Series,
    /// What one of them is called, in lower case. It is also the start of each one's address in a page.
    pub noun: &'static str,
    /// How many spikes the VM had, including those that are not listed.
    pub total: u64,
    pub spikes: Vec<ListedSpike>,
}

/// What is said about one spike.
pub struct ListedSpike {
    pub title: String,
    /// A sentence on where and when it happened.
    pub place: String,
    pub bill: Table,
    pub stacks: Vec<ShownStack>,
    /// What only a page shows.
    pub picture: Option<Rc<SpikePicture>>,
}

/// A kernel stack behind a part of a bill.
pub struct ShownStack {
    pub title: String,
    /// The innermost function comes first.
    pub frames: Vec<String>,
}

/// A spike's timeline, and its row in a sortable list.
pub struct SpikePicture {
    pub latency_ns: i64,
    pub due_ns: i64,
    pub vcpu: u32,
    pub largest: Option<LargestPart>,
    pub timeline: PageTimeline,
    pub steps: Table,
    /// The title and the change of the advice that answers its largest part.
    pub remedy: Option<(String, String)>,
}

/// The owner of the largest part of a spike.
pub struct LargestPart {
    pub kind: Kind,
    pub owner: String,
    /// The owner with the telling words first, for a narrow column.
    pub brief: String,
}

/// A section, or nothing if it would be empty.
pub fn section(title: &str, blocks: Vec<Block>) -> Vec<Block> {
    if blocks.is_empty() { Vec::new() } else { vec![Block::Section(title.into(), blocks)] }
}

/// A section of those `tables` that have rows, or nothing if none has.
pub fn section_of_tables(title: &str, tables: impl IntoIterator<Item = Table>) -> Vec<Block> {
    section(title, tables.into_iter().filter(|table| !table.rows.is_empty()).map(Block::Table).collect())
}
