//! When each disturbance strikes next.

use crate::cast::Role;
use crate::cause::Timing;
use crate::random::Random;

/// A time that never comes, with room left for arithmetic.
pub(crate) const NEVER: i64 = i64::MAX / 2;

/// One occurrence of a disturbance.
#[derive(Clone, Copy)]
pub(crate) struct Strike<'a> {
    pub role: &'a Role<'a>,
    /// When it arrived, which is earlier than now if it had to wait.
    pub at: i64,
    pub length: i64,
    /// When the same disturbance comes again.
    pub again: i64,
}

struct Source<'a> {
    role: &'a Role<'a>,
    random: Random,
    /// The start of the current burst.
    occasion: i64,
    struck: u32,
    next: i64,
}

impl Source<'_> {
    fn advance(&mut self, busy_until: i64) {
        let disturbance = self.role.disturbance;
        self.struck += 1;
        if self.struck < disturbance.burst {
            self.next = busy_until + disturbance.burst_gap_ns;
            return;
        }
        self.struck = 0;
        self.occasion = match disturbance.timing {
            Timing::Every(period) => busy_until + period - (busy_until - self.occasion) % period,
            Timing::Random(mean) => busy_until + self.random.exponential(mean),
            Timing::Once(_) => NEVER,
        };
        self.next = self.occasion;
    }
}

/// Disturbances that wait for the same opportunity, such as the host having interrupts on.
pub(crate) struct Agenda<'a> {
    sources: Vec<Source<'a>>,
    end: i64,
    /// The earliest arrival.
    pub next: i64,
}

impl<'a> Agenda<'a> {
    /// Nothing arrives after `end`.
    pub fn new(roles: impl Iterator<Item = &'a Role<'a>>, random: &mut Random, end: i64) -> Self {
        let source = |role: &'a Role<'a>| {
            let mut random = random.fork();
            let occasion = match role.disturbance.timing {
                Timing::Every(period) => random.below(period),
                Timing::Random(mean) => random.exponential(mean),
                Timing::Once(at) => at,
            };
            Source { role, random, occasion, struck: 0, next: occasion }
        };
        let mut agenda = Self { sources: roles.map(source).collect(), end, next: NEVER };
        agenda.find_next();
        agenda
    }

    /// The role that arrives next.
    pub fn peek(&self) -> Option<&'a Role<'a>> {
        self.sources.iter().find(|source| source.next == self.next).map(|source| source.role)
    }

    /// The earliest strike that has arrived by `now`.
    pub fn take(&mut self, now: i64) -> Option<Strike<'a>> {
        if self.next > now {
            return None;
        }
        let at = self.next;
        let source = self.sources.iter_mut().find(|source| source.next == at)?;
        let length = source.random.within(&source.role.disturbance.length_ns);
        source.advance(now + length);
        let strike = Strike { role: source.role, at, length, again: source.next };
        self.find_next();
        Some(strike)
    }

    fn find_next(&mut self) {
        self.next = self.sources.iter().map(|source| source.next).filter(|&at| at < self.end).min().unwrap_or(NEVER);
    }
}
