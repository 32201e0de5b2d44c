//! QUERY, for an agent with no handler of its own: its endpoints, ranked by their words.

use std::sync::Arc;

use agtp_core::{
    directory::{Agent, Directory},
    request::{Method, MethodCall, Reply},
    setup::{HOST_OR_AGENT, MethodSpec, StepRule},
    shard::Shard,
};
use agtp_model::{AnswerFormat, Failure, Question, Ranking};
use serde_json::json;

use super::{
    Discovery,
    discover::{endpoints_in_service, offered_builtins},
};

/// QUERY: ranks an agent's endpoints by the words of an intent.
pub(crate) fn query_method() -> Method<Arc<Discovery>> {
    let spec = MethodSpec::new(
        "QUERY",
        HOST_OR_AGENT,
        "Ranks an agent's endpoints by the words of an intent.",
    );
    Method::new(
        MethodSpec { yields_to_handler: true, step: StepRule::Reads, ..spec },
        Discovery::query,
    )
}

impl Discovery {
    async fn query(
        self: &Arc<Self>,
        question: Question,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let agent = call.target_or_host(&self.shard.view())?;
        let rank = move |shard: &Shard| Ok(rank_endpoints(shard.directory(), &agent, &question));
        self.node.run_blocking(call.caller.is_proven, &self.shard, rank).await
    }
}

fn rank_endpoints(directory: &Directory, agent: &Agent, question: &Question) -> Reply {
    let setup = directory.setup();
    let mut ranking = Ranking::new(question);
    let builtins = offered_builtins(&setup).filter(|_| agent.id() == directory.host_id());
    let builtins = builtins.map(|contract| (contract.path.to_string(), contract));
    for (path, contract) in endpoints_in_service(agent, &setup).chain(builtins.collect::<Vec<_>>())
    {
        ranking.consider(&path, &contract.terms(), || match question.format {
            Some(AnswerFormat::Natural) => {
                format!("{} {path}: {}", contract.method, contract.description).into()
            }
            Some(AnswerFormat::Raw) => contract.description.clone().into(),
            _ => json!({"method": contract.method, "path": path, "action": contract.action,
                "description": contract.description, "required_scopes": contract.required_scopes}),
        });
    }
    Reply::result(json!(ranking.finish(true)))
}
