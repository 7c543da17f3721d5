//! The shape of a catalogue entry.

use kvmlat_host::Feature;

use super::aims::Aim;
use super::case::Case;
use super::condition::Condition;
use super::sign::{Pattern, Sign};
use crate::safety::Change;
use crate::settings::subject::Subject;
use crate::settings::{Action, Good, Setting};

type Recogniser = fn(&Case) -> bool;

/// One known reason for a late tick, and what helps against it.
///
/// Texts may hold the placeholders of `placeholders.rs`.
pub struct Entry {
    /// Its name in reports and its anchor in docs/causes.md. Once released, it stays.
    pub id: &'static str,
    pub title: &'static str,
    /// A cause that matches one of these is this entry. Among equally exact signs, the first wins.
    pub signs: &'static [Sign],
    /// What else in a trace shows this entry, in words and as a test. It outweighs the signs of all entries.
    pub pattern: Option<(&'static str, Recogniser)>,
    /// In order of preference. Advice gives the first two that are open.
    pub remedies: &'static [Remedy],
    /// What is left to do when no remedy is open.
    pub otherwise: &'static str,
    /// The ids of entries that may lie behind this one, the likeliest first.
    pub candidates: &'static [&'static str],
    /// As a candidate: how to confirm it.
    pub check: &'static str,
    /// As a candidate: what must not be ruled out for it to be listed.
    pub only_if: Condition,
    /// As a candidate: its usual periods in milliseconds.
    pub periods_ms: &'static [f64],
}

impl Entry {
    /// The patterns of the kernel functions that it is known by.
    pub fn functions(&self) -> impl Iterator<Item = &'static str> {
        self.signs.iter().filter_map(|sign| match sign.2 {
            Pattern::Kernel(globs) => Some(globs),
            _ => None,
        })
    }
}

/// The defaults for an entry's optional fields.
pub const ENTRY: Entry = Entry {
    id: "",
    title: "",
    signs: &[],
    pattern: None,
    remedies: &[],
    otherwise: "Use `kvmlat explain --events` to see what set it off.",
    candidates: &[],
    check: "",
    only_if: Condition::Always,
    periods_ms: &[],
};

/// One thing to change.
pub struct Remedy {
    /// Its anchor in docs/causes.md, if several entries share it.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the docs show it"))]
    pub name: &'static str,
    /// The instruction. `{command}` in it is the setting's action. `{path}` and `{value}` are its good file and value.
    pub change: &'static str,
    /// What stands for `{command}` when the action depends on the host, and the snapshot does not give it.
    pub general_command: &'static str,
    /// The setting that it changes, if the table has one.
    pub setting: Option<Setting>,
    /// Whether that setting tells if the remedy is in force. It cannot for one task or interrupt out of a trace.
    pub is_judged_by_setting: bool,
    /// The actions for one task or interrupt out of a trace.
    pub aim: Option<Aim>,
    /// Whether it does away with the cause. Only then does the worst tick without that cause predict its gain.
    pub removes_cause: bool,
    /// What the change costs. Empty if that is not worth a word.
    pub cost: &'static str,
    /// Tells whether the remedy bears on the case.
    pub condition: Condition,
    /// The harm that it can do. What this host lacks to be safe from it is given as the first step: at the start of
    /// `change`, or at `{first}` in it.
    pub risk: Option<Change>,
    /// The kernel feature that it needs. The version is only a hint, used when the host cannot tell.
    pub since: Option<Feature>,
    /// The kernel feature that removed it.
    pub until: Option<Feature>,
}

pub const fn remedy(change: &'static str) -> Remedy {
    Remedy {
        name: "",
        change,
        general_command: "",
        setting: None,
        is_judged_by_setting: false,
        aim: None,
        removes_cause: false,
        cost: "",
        condition: Condition::Always,
        risk: None,
        since: None,
        until: None,
    }
}

impl Remedy {
    /// The instruction with the setting's action in it: for `subject`, or for any host.
    pub fn text(&self, subject: Option<&Subject>) -> String {
        let Some(setting) = self.setting else { return self.change.into() };
        let for_host = || Some(setting.assess(subject?).ok()?.actions);
        let actions = setting.good.action().map(|good| vec![good]).or_else(for_host).unwrap_or_default();
        let commands: Vec<_> = actions.iter().filter_map(Action::command).collect();
        let command = if commands.is_empty() { self.general_command.into() } else { commands.join("; ") };
        let text = self.change.replace("{command}", &command);
        match setting.good {
            Good::File(path, value) => text.replace("{path}", path).replace("{value}", value),
            _ => text,
        }
    }

    /// Whether its text has one of these placeholders.
    pub fn uses(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| {
            let placeholder = format!("{{{key}}}");
            self.change.contains(&placeholder) || self.general_command.contains(&placeholder)
        })
    }

    /// The remedy is to give `setting` its good value. It takes its state, cost, risk and kernels from there.
    pub const fn sets(self, setting: Setting) -> Self {
        let Setting { cost, risk, since, until, .. } = setting;
        Self {
            setting: Some(setting),
            is_judged_by_setting: true,
            removes_cause: true,
            cost,
            risk,
            since,
            until,
            ..self
        }
    }

    /// The trace tells whether the remedy is open, and `setting` has the actions that carry it out.
    pub const fn acts_through(self, setting: Setting) -> Self {
        Self { setting: Some(setting), risk: setting.risk, removes_cause: true, ..self }
    }

    pub const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub const fn aims(self, aim: Aim) -> Self {
        Self { aim: Some(aim), removes_cause: true, ..self }
    }

    pub const fn removes_cause(self) -> Self {
        Self { removes_cause: true, ..self }
    }

    /// It makes the cause smaller or rarer, by an amount that no trace predicts.
    pub const fn only_lessens(self) -> Self {
        Self { removes_cause: false, ..self }
    }

    pub const fn in_general(self, general_command: &'static str) -> Self {
        Self { general_command, ..self }
    }

    pub const fn costs(self, cost: &'static str) -> Self {
        Self { cost, ..self }
    }

    pub const fn when(self, condition: Condition) -> Self {
        Self { condition, ..self }
    }

    pub const fn risks(self, change: Change) -> Self {
        Self { risk: Some(change), ..self }
    }

    pub const fn since(self, feature: Feature) -> Self {
        Self { since: Some(feature), ..self }
    }

    pub const fn until(self, feature: Feature) -> Self {
        Self { until: Some(feature), ..self }
    }
}
