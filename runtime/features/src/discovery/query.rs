//! QUERY, for an agent with no handler of its own: its endpoints, ranked by their words.

use agtp_model::{AnswerFormat, Question, Ranking};
use serde_json::json;

use super::discover;
use crate::{directory::Agent, host::Host, pipeline::Reply};

pub(super) fn reply(host: &Host, agent: &Agent, question: &Question) -> Reply {
    let (setup, mut ranking) = (host.setup(), Ranking::new(question));
    let builtins = discover::builtins(&setup).filter(|_| agent.id() == host.agent_id);
    let builtins = builtins.map(|contract| (contract.path.to_string(), contract));
    for (path, contract) in discover::endpoints(agent, &setup).chain(builtins.collect::<Vec<_>>()) {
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
