//! `create_on_call`: the first call to a name makes its agent, which then serves that caller alone.

use std::sync::Arc;

use agtp_core::{
    failures::{agent_not_found, unproven},
    files::Holder,
    request::{Authorizer, Source},
    rows::QUOTAS,
};
use agtp_model::{AgentName, Authority, Failure, SecretKey};

use super::{
    Lifecycle,
    sponsor::{not_for_tenants, not_hosted_here, quota_exceeded},
};

impl Lifecycle {
    /// Afterwards the name has an agent. If another call came first, it is that caller's.
    pub async fn create_on_call(
        self: &Arc<Self>,
        name: AgentName,
        caller: Authority,
        source: &Source,
    ) -> Result<(), Failure> {
        let tenant = self.shard.view().agent(caller.id())?.and_then(|agent| agent.tenant_id);
        if tenant.or(source.directed_by()).is_some() {
            return Err(not_for_tenants());
        }
        if !caller.proof().is_proven() {
            return Err(unproven(
                "this call would make an agent for its caller, which needs proof of a key; sign the request",
            ));
        }
        self.node.run_blocking(true, self, move |this| this.create(&name, &caller)).await
    }

    fn create(&self, name: &AgentName, caller: &Authority) -> Result<(), Failure> {
        let setup = self.shard.setup();
        let (template_name, template) =
            setup.config.template_on_call(name.as_str()).ok_or_else(agent_not_found)?;
        caller.authorize(&template.required_scopes, false)?;
        let sponsor = self.shard.view().agent(caller.id())?.ok_or_else(not_hosted_here)?;
        // What such an agent creates counts against the first caller, or the quota would multiply.
        let payer = sponsor.sponsor.filter(|_| sponsor.holder.is_some()).unwrap_or(caller.id());
        // Its key is thrown away, so only its own handlers ever act as it.
        let key = SecretKey::generate().public_key();
        let mut files =
            self.issue(&sponsor, (template_name, template), name, key, &template.scope)?;
        files.holder =
            Some(Holder { agent: caller.id(), principal: caller.principal().map(String::from) });

        let mut enrolments = self.enrol(Authorizer::Agent(caller.id()));
        if enrolments.stored_as(name)?.is_some() {
            return Ok(());
        }
        let tx = &mut enrolments.edit.tx;
        tx.view.known(caller.id())?.may_call()?;
        let quota_key = QUOTAS.key((payer, template_name));
        let used = tx.get(&quota_key)?.unwrap_or(0);
        if used >= template.quota.get() {
            return Err(quota_exceeded(template));
        }
        tx.put(&quota_key, &(used + 1));
        enrolments.add(&files, Some(payer))?;
        Ok(enrolments.edit.commit()?)
    }
}
