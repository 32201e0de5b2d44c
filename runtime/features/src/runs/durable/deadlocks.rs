//! Which agents are held by runs that wait for another agent. A run has no deadline, so two that wait
//! for each other's agent would wait for ever.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use agtp_model::{AgentId, Failure, Reason};
use parking_lot::Mutex;

/// By an agent that is held: the agents that its holder has called, each with how many such calls.
#[derive(Default)]
pub(in crate::runs) struct WaitsFor(Mutex<HashMap<AgentId, HashMap<AgentId, usize>>>);

/// One call's place in the graph, until it is dropped.
pub(super) struct WaitingCall {
    graph: Arc<WaitsFor>,
    held: Vec<AgentId>,
    target: AgentId,
}

impl WaitsFor {
    /// Notes that these agents stay held until a run on `target` answers, unless that would close a cycle.
    pub(super) fn add(
        self: &Arc<Self>,
        held: &[AgentId],
        target: AgentId,
    ) -> Result<WaitingCall, Failure> {
        let mut graph = self.0.lock();
        let mut seen = HashSet::new();
        let mut next = Vec::from_iter((!held.is_empty()).then_some(target));
        while let Some(agent) = next.pop() {
            if held.contains(&agent) {
                let explanation = "the run that holds the called agent is waiting for the caller's agent, so neither could go on; make one of them concurrent, or send a notification";
                return Err(Failure::new(409, Reason::CallCycle, explanation));
            }
            next.extend(
                graph
                    .get(&agent)
                    .into_iter()
                    .flat_map(HashMap::keys)
                    .filter(|called| seen.insert(**called)),
            );
        }
        for agent in held {
            *graph.entry(*agent).or_default().entry(target).or_default() += 1;
        }
        Ok(WaitingCall { graph: Arc::clone(self), held: held.to_vec(), target })
    }
}

impl Drop for WaitingCall {
    fn drop(&mut self) {
        let mut graph = self.graph.0.lock();
        for agent in &self.held {
            let Some(called) = graph.get_mut(agent) else { continue };
            called.entry(self.target).and_modify(|calls| *calls -= 1);
            if called.get(&self.target) == Some(&0) {
                called.remove(&self.target);
            }
            if called.is_empty() {
                graph.remove(agent);
            }
        }
    }
}
