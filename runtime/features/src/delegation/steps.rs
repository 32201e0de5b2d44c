//! From the `task` of a DELEGATE to the calls that it is made of.

use agtp_core::{directory::Agent, failures::invalid, files::Limits};
use agtp_model::{Failure, fill_path, quote};
use agtp_wire::Request;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::rows::TaskStep;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenStep {
    method: String,
    path: Option<String>,
    #[serde(alias = "input", alias = "body")]
    parameters: Option<Map<String, Value>>,
}

/// One call or a list of them, each with its path below the target.
pub(crate) fn read_steps(
    limits: &Limits,
    task: Value,
    target: &Agent,
) -> Result<Vec<TaskStep>, Failure> {
    let given = if let Value::Array(steps) = task { steps } else { vec![task] };
    let most = limits.calls_per_turn.get();
    if given.len() > most {
        return Err(invalid(format!("task has over {most} calls; delegate it in parts")));
    }
    let read = |step: Value| {
        let GivenStep { method, path, parameters } =
            serde_json::from_value(step).map_err(agtp_model::Invalid::new)?;
        let mut parameters = json!(parameters);
        let path = fill_path(path.as_deref().unwrap_or("/"), &mut parameters)?;
        let path = match path
            .strip_prefix("/agents/")
            .map(|rest| rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
        {
            Some((label, below))
                if label == target.profile.name.as_str() || label.parse() == Ok(target.id()) =>
            {
                format!("/{}", below.strip_prefix('/').unwrap_or(below))
            }
            Some((label, _)) => {
                return Err(agtp_model::Invalid::new(format!(
                    "its path leads to {}, not to the target",
                    quote(label)
                )));
            }
            None if path.starts_with('/') => path,
            None => return Err(agtp_model::Invalid::new("its path does not begin with /")),
        };
        Request::new(&method, &path)?;
        Ok(TaskStep { method, path, parameters })
    };
    let steps = (1..).zip(given).map(|(number, step)| {
        read(step).map_err(|cause| {
            invalid(format!(
                "task, call {number}: {:.200}; write it as {{method, path, parameters}}",
                cause.to_string()
            ))
        })
    });
    steps.collect()
}
