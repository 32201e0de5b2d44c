//! The stages for a call that a handler or a recipe makes to another host. Its caller and scope are
//! checked here. Its verb, its endpoint and its input are for that host to check.

use agtp_core::request::{Answer, Incoming, RequestLine};
use agtp_model::Failure;
use agtp_wire::HostPort;

use super::{
    Pipeline,
    headers::Headers,
    identify::Sender,
    pending::Pending,
    resolve::{Resolved, Target},
    route::{Access, Route},
};

impl Pipeline {
    pub(super) async fn send_to_peer(
        &self,
        incoming: &Incoming<'_>,
        (sender, headers): (Sender, Headers),
        host: &HostPort,
        pending: &mut Pending,
    ) -> Result<Answer, Failure> {
        let request = incoming.request;
        let own_agent = self.shard.view().host_agent()?;
        let route = Route {
            setup: self.shard.setup(),
            line: RequestLine {
                verb: request.method().to_owned(),
                path: request.path().to_owned(),
            },
            target: Ok(own_agent.clone()),
            to_create: None,
            is_addressed: false,
            destination: Err(agtp_core::failures::agent_not_found()),
            is_allowed: false,
            access: Access::Agent,
            works_out_of_service: incoming.source.is_undo(),
        };
        let admitted = self.admit(incoming, sender, headers, &route, &mut pending.receipt).await?;
        let Route { setup, line, access, works_out_of_service, .. } = route;
        let target = Target { agent: own_agent, is_addressed: false, access };
        let resolved = Resolved { setup, line, target, destination: None, works_out_of_service };
        let (authorized, _) = self.authorize(incoming, admitted, resolved, pending).await?;
        let peers = &self.features.peers;
        peers.call(&authorized.granted, host, &mut pending.receipt).await.map(Answer::from)
    }
}
