//! The pieces of a bill that are caused by the recorder, because its agent was sending the trace.
//!
//! A real stall that is taken for ours would pass a gate. So a piece is ours only if the trace shows the agent or
//! its device as the owner. That the agent ran at about that time is not enough. Whatever takes the CPU from it, or
//! stops the guest unseen while it runs, keeps its own name.

use kvmlat_model::cause::Kind;

use super::owner::{Owner, Piece};
use crate::decode::{Name, Names};
use crate::ids::CpuId;
use crate::state::{Agent, Interrupt};

/// Gives the agent its pieces of a tick of the guest CPU `cpu`, and returns their time.
pub(crate) fn claim_for_agent(pieces: &mut [Piece], agent: &Agent, cpu: CpuId, names: &Names) -> i64 {
    let mut claimed_ns = 0;
    for piece in pieces.iter_mut().filter(|piece| is_agents(piece, agent, cpu, names)) {
        let Owner { exit, host_cpu, .. } = piece.owner;
        piece.owner = Owner {
            kind: Kind::GuestTask,
            name: Name::TRACE_CMD,
            detail: Name::SENDING,
            exit,
            host_cpu,
            ..Owner::default()
        };
        claimed_ns += piece.end - piece.start;
    }
    claimed_ns
}

fn is_agents(piece: &Piece, agent: &Agent, cpu: CpuId, names: &Names) -> bool {
    let Owner { kind, name, detail, .. } = piece.owner;
    let is_vsock_work = || names.text(detail).starts_with("virtio_transport_");
    match kind {
        Kind::GuestTask => name == Name::TRACE_CMD || (is_vsock_work() && agent.is_sending(piece.start)),
        Kind::GuestIrq => agent.vsock() == Some(Interrupt { name, number: detail }) && agent.is_sending(piece.start),
        Kind::Exit | Kind::Userspace => agent.is_vsock_access(cpu, piece.start, piece.end),
        _ => false,
    }
}
