//! Where in its own code the guest was, by the instruction at which it left.

use kvmlat_model::cause::Kind;
use kvmlat_model::report::GuestCode;

use super::owner::{Key, Piece};
use super::scene::OnHost;
use crate::decode::{ExitClass, Name};
use crate::headers::Headers;
use crate::state::Place;

/// Instructions that are weighed against each other in one bill.
const MAX_PLACES: usize = 64;
/// The kernel lies in the upper half of the address space.
const KERNEL_FROM: u64 = 1 << 63;

/// For each part that the guest has brought on itself, the instruction with the most time.
pub(crate) fn guest_code(pieces: &[Piece], on_host: OnHost<'_>, guest: Option<&dyn Headers>) -> Vec<(Key, GuestCode)> {
    let end = pieces.last().map_or(i64::MIN, |piece| piece.end);
    let mut times: Vec<((Key, u64), i64)> = Vec::new();
    for piece in pieces {
        let Some(rip) = instruction(piece, end, on_host) else { continue };
        let place = (piece.owner.key(), rip);
        match times.iter().position(|(known, _)| *known == place) {
            Some(known) => times[known].1 += piece.end - piece.start,
            None if times.len() < MAX_PLACES => times.push((place, piece.end - piece.start)),
            None => {}
        }
    }
    times.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
    let mut code: Vec<(Key, GuestCode)> = Vec::new();
    for ((key, rip), _) in times {
        if code.iter().all(|(known, _)| *known != key) {
            let function = guest.filter(|_| rip >= KERNEL_FROM).and_then(|guest| guest.symbol(rip));
            // `_etext` marks the end of the kernel's code, so an address after it is in no known function.
            let function = function.filter(|&name| name != "_etext");
            code.push((key, GuestCode { rip: format!("{rip:#x}"), function: function.map(String::from) }));
        }
    }
    code
}

/// An exit that the guest has made names its instruction. An exit also shows where the guest was just before, if it holds
/// the interrupt off, or if the host has interrupted it at a random point.
fn instruction(piece: &Piece, delay_end: i64, OnHost { host, vcpu, .. }: OnHost<'_>) -> Option<u64> {
    let is_interruption =
        |ts| vcpu.timeline().at(ts).0.is_some_and(|state| host.exits().get(state.exit).class == ExitClass::Interrupt);
    match piece.owner.kind {
        Kind::Exit | Kind::Userspace if !is_interruption(piece.start) => vcpu.rip_at(piece.start),
        Kind::Guest | Kind::GuestIrq | Kind::GuestTask => {
            let (state, left) = vcpu.timeline().at(piece.start);
            let ends_in_exit = state?.place == Place::Guest && left == piece.end && left < delay_end;
            let is_sample = ends_in_exit && (piece.owner.detail == Name::HELD_OFF || is_interruption(left));
            if is_sample { vcpu.rip_at(left) } else { None }
        }
        _ => None,
    }
}
