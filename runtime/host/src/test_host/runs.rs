//! What a test can do to runs: wait for one, decide its approval, and kill it at a step.

use agtp_client::Run;
use agtp_features::runs::{self, KillMoment};
use serde_json::json;

use super::TestHost;

impl TestHost {
    /// Waits until a run has ended, waits or is blocked, and returns it as an operator sees it.
    pub async fn run(&self, id: &str) -> Run {
        let served = self.served();
        served.features.runs.run_at_rest(id).await;
        let shown =
            runs::show_run(&served.shard, id, None).unwrap_or_else(|failure| panic!("{failure}"));
        serde_json::from_value(shown).unwrap_or_else(|fault| panic!("{fault}"))
    }

    /// Accepts the approval that a run waits for, as its recipient. Returns the run once it rests again.
    pub async fn approve(&self, id: &str) -> Run {
        self.decide(id, "accepted", None).await
    }

    /// Rejects it instead, for this reason.
    pub async fn reject(&self, id: &str, reason: &str) -> Run {
        self.decide(id, "rejected", Some(reason)).await
    }

    /// Kills the next run that comes to this moment of an operation, which is then replayed as after a
    /// crash. `name` is that of a step or a signal, a call's `METHOD /path`, `sleep` or `approval`.
    pub fn kill_at(&self, moment: KillMoment, name: &str) {
        self.served().features.runs.kill_at(moment, name);
    }

    /// How many of those kills have not happened, as when a name is misspelt.
    pub fn kills_pending(&self) -> usize {
        self.served().features.runs.kills_pending()
    }

    async fn decide(&self, id: &str, status: &str, reason: Option<&str>) -> Run {
        let run = json!(self.run(id).await);
        let wait = &run["waiting_for"][0];
        let Some(escalation) = wait["escalation_id"].as_str() else {
            panic!("the run is {}, and waits for no approval", run["status"]);
        };
        let row =
            self.served().shard.transaction(|tx| agtp_features::escalations::find(tx, escalation));
        let recipient =
            row.ok().flatten().map(|row| row.to_json()["routed_to"].take()).unwrap_or_default();
        let decision = json!({"target_id": escalation, "status": status, "reason": reason});
        let confirmed = self
            .caller(recipient.as_str().unwrap_or_default())
            .send("CONFIRM", "/", decision)
            .await;
        confirmed.unwrap_or_else(|failure| panic!("{failure}"));
        // A run that this one has called must end before this one is woken.
        let mut waiting = vec![id.to_owned()];
        let mut inner = wait["run_id"].as_str().map(String::from);
        while let Some(called) = inner {
            inner = runs::show_run(&self.served().shard, &called, None)
                .ok()
                .and_then(|run| Some(run["waiting_for"][0]["run_id"].as_str()?.to_owned()));
            waiting.push(called);
        }
        for id in waiting.iter().rev() {
            self.served().features.runs.run_at_rest(id).await;
        }
        self.run(id).await
    }
}
