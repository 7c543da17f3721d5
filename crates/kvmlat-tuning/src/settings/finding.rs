//! What reading a setting finds: a verdict, the fix in words, and the same fix as actions.

use serde::Serialize;

use super::action::Action;
use super::moves::Move;
use super::subject::Unread;
use crate::safety::Obstacles;

pub type Outcome = Result<Finding, Unread>;

/// The verdict on a setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Nothing to change.
    Ok,
    /// It can delay a tick, or it is a trade-off worth a look.
    Warn,
    /// It will delay ticks, or it does not do what it was meant to.
    Fail,
    /// It could not be read.
    Unknown,
}

pub struct Finding {
    pub status: Status,
    /// What was found, in sentences.
    pub message: String,
    /// Whether the setting passes because it has no bearing on this guest.
    pub is_moot: bool,
    /// The fix in sentences.
    pub fix: Option<String>,
    /// The fix as data, as far as it can be given so.
    pub actions: Vec<Action>,
    /// Whether the actions are left to the user, since they are not shown to be safe on this host.
    pub is_withheld: bool,
    /// Why the actions are withheld, or why a part of the fix has none.
    pub why_withheld: Option<String>,
    /// Whether the preconditions of the actions have been looked at.
    is_vetted: bool,
}

pub fn ok(message: impl Into<String>) -> Finding {
    Finding {
        status: Status::Ok,
        message: message.into(),
        is_moot: false,
        fix: None,
        actions: Vec::new(),
        is_withheld: false,
        why_withheld: None,
        is_vetted: false,
    }
}

/// The setting has no bearing on this guest, whatever its value.
pub fn moot(message: impl Into<String>) -> Finding {
    Finding { is_moot: true, ..ok(message) }
}

pub fn unknown(message: impl Into<String>) -> Finding {
    Finding { status: Status::Unknown, ..ok(message) }
}

pub fn warn(message: impl Into<String>) -> Finding {
    Finding { status: Status::Warn, ..ok(message) }
}

pub fn fail(message: impl Into<String>) -> Finding {
    Finding { status: Status::Fail, ..ok(message) }
}

/// A failure if it is `grave`, else a warning.
pub fn fault(grave: bool, message: impl Into<String>) -> Finding {
    if grave { fail(message) } else { warn(message) }
}

impl Finding {
    pub fn is_fault(&self) -> bool {
        matches!(self.status, Status::Warn | Status::Fail)
    }

    /// Whether some of the fix can be made at once, and without the user's judgement.
    pub fn is_automatic(&self) -> bool {
        !self.is_withheld && self.actions.iter().any(Action::acts_at_once)
    }

    pub(super) fn needs_preconditions(&self) -> bool {
        !self.actions.is_empty() && !self.is_vetted
    }

    /// Says that these actions do not have the risk that the setting's other actions have.
    pub fn without_risk(self) -> Self {
        Self { is_vetted: true, ..self }
    }

    /// Adds the message and the fix of a lesser finding.
    pub fn and(self, other: Self) -> Self {
        let message = format!("{} {}", self.message, other.message);
        other.fix.iter().fold(Self { message, ..self }, Self::fix)
    }

    /// Adds a sentence to the fix.
    pub fn fix(mut self, text: impl AsRef<str>) -> Self {
        self.fix = Some(self.fix.map_or_else(String::new, |fix| fix + " ") + text.as_ref());
        self
    }

    /// The fix is to boot with `option`.
    pub fn boot(self, option: impl Into<String>) -> Self {
        let option = option.into();
        self.fix(format!("Boot with `{option}`.")).actions([Action::Boot(option)])
    }

    pub fn actions(mut self, actions: impl IntoIterator<Item = Action>) -> Self {
        self.actions = distinct(self.actions.into_iter().chain(actions));
        self
    }

    /// Withholds the actions, since the same change is better made where the VM or the host is configured.
    pub fn by_hand(self) -> Self {
        Self { is_withheld: true, ..self }
    }

    /// Says why a part of the fix is left to the user.
    pub fn leaving_out(mut self, reason: impl AsRef<str>) -> Self {
        let reason = reason.as_ref();
        self.why_withheld = Some(match self.why_withheld {
            Some(earlier) if earlier.contains(reason) => earlier,
            Some(earlier) => format!("{earlier} {reason}"),
            None => reason.into(),
        });
        self
    }

    /// Withholds all actions if there is a `reason` against them.
    pub fn withheld_if(self, reason: Option<impl AsRef<str>>) -> Self {
        match reason {
            Some(reason) => self.by_hand().leaving_out(reason),
            None => self,
        }
    }

    /// If preconditions are lacking, the fix begins with them, and its actions are withheld.
    pub fn after(mut self, obstacles: Option<Obstacles>) -> Self {
        self.is_vetted = true;
        let Some(obstacles) = obstacles else { return self };
        self.fix = self.fix.map(|fix| obstacles.before(&fix));
        if self.is_automatic() { self.by_hand().leaving_out(obstacles.reason) } else { self.by_hand() }
    }

    /// The fix is to make these moves: the first few in words, and as actions those that are safe.
    pub fn moves(mut self, moves: Vec<Move>) -> Self {
        const SHOWN: usize = 3;
        let instructions = distinct(moves.iter().map(|one| one.instruction.clone()));
        self = instructions.iter().take(SHOWN).fold(self, Self::fix);
        if instructions.len() > SHOWN {
            self = self.fix("Do the same for the others.");
        }
        let reasons = distinct(moves.iter().filter_map(|one| one.action.clone().err()));
        self = reasons.iter().take(SHOWN).fold(self, Self::leaving_out);
        self.actions(moves.into_iter().filter_map(|one| one.action.ok()))
    }

    /// The fix is to write `value` to each of `paths`.
    pub fn write<P: Into<String>>(self, paths: impl IntoIterator<Item = P>, value: &str) -> Self {
        let actions: Vec<_> = paths.into_iter().map(|path| Action::write(path, value)).collect();
        let Some(first) = actions.first().and_then(Action::command) else { return self };
        let text = match actions.len() - 1 {
            0 => format!("`{first}`."),
            more => format!("`{first}`, and do the same for {more} more."),
        };
        self.fix(text).actions(actions)
    }
}

/// `items` in their order, each once.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = String>) -> String {
    const SHOWN: usize = 5;
    let items: Vec<_> = items.into_iter().collect();
    match items.split_at_checked(SHOWN) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => items.join(", "),
    }
}
