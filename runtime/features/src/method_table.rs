//! The table of built-in methods. Each is declared in its feature's folder, and has one line here.

use std::sync::{Arc, LazyLock};

use agtp_core::{
    failures::internal,
    request::{Answer, Method, MethodCall},
    setup::{Builtin, Builtins, MethodSpec},
};
use agtp_model::{Failure, Invalid, Schema};
use serde_json::Value;

use crate::{
    audit, bodies, delegation, discovery, escalations, execute, features::Features, governance,
    hosting, identity, inbox, lifecycle, negotiation, operate, reminders, runs, sessions,
};

/// The manifest lists the methods in this order, so a new one goes last.
fn fill(table: &mut MethodTable) -> Result<(), Invalid> {
    table.add(discovery::root_method(), |all| &all.discovery)?;
    table.add(discovery::methods_method(), |all| &all.discovery)?;
    table.add(discovery::agents_method(), |all| &all.discovery)?;
    table.add(discovery::tools_method(), |all| &all.discovery)?;
    table.add(discovery::apis_method(), |all| &all.discovery)?;
    table.add(identity::genesis_method(), |all| &all.identity)?;
    table.add(identity::document_method(), |all| &all.identity)?;
    table.add(identity::status_method(), |all| &all.identity)?;
    table.add(discovery::describe_method(), |all| &all.discovery)?;
    table.add(audit::inspect_method(), |all| &all.audit)?;
    table.add(lifecycle::activate_method(), |all| &all.lifecycle)?;
    table.add(lifecycle::deactivate_method(), |all| &all.lifecycle)?;
    table.add(lifecycle::reinstate_method(), |all| &all.lifecycle)?;
    table.add(lifecycle::revoke_method(), |all| &all.lifecycle)?;
    table.add(lifecycle::deprecate_method(), |all| &all.lifecycle)?;
    table.add(reminders::listing_method(), |all| &all.reminders)?;
    table.add(lifecycle::restart_method(), |all| &all.lifecycle)?;
    table.add(operate::rotate_method(), |all| &all.operate)?;
    table.add(lifecycle::register_method(), |all| &all.lifecycle)?;
    table.add(discovery::query_method(), |all| &all.discovery)?;
    table.add(discovery::summarize_method(), |all| &all.discovery)?;
    table.add(discovery::plan_method(), |all| &all.discovery)?;
    table.add_without_handler(execute::SPEC, Schema::for_input::<execute::Input>)?;
    table.add(delegation::delegate_method(), |all| &all.delegations)?;
    table.add(escalations::escalate_method(), |all| &all.escalations)?;
    table.add(escalations::pending_method(), |all| &all.escalations)?;
    table.add(escalations::escalation_method(), |all| &all.escalations)?;
    table.add(escalations::confirm_method(), |all| &all.escalations)?;
    table.add(inbox::notify_method(), |all| &all.inbox)?;
    table.add(inbox::notifications_method(), |all| &all.inbox)?;
    table.add(inbox::failed_deliveries_method(), |all| &all.inbox)?;
    table.add(sessions::establish_method(), |all| &all.sessions)?;
    table.add(sessions::suspend_method(), |all| &all.sessions)?;
    table.add(sessions::resume_method(), |all| &all.sessions)?;
    table.add(sessions::terminate_method(), |all| &all.sessions)?;
    table.add(negotiation::propose_method(), |all| &all.negotiation)?;
    table.add(negotiation::proposal_method(), |all| &all.negotiation)?;
    table.add(negotiation::patterns_method(), |all| &all.negotiation)?;
    table.add(negotiation::contracts_method(), |all| &all.negotiation)?;
    table.add(negotiation::release_method(), |all| &all.negotiation)?;
    // Before the next, which takes any other REVOKE that has a `target`.
    table.add(runs::cancel_method(), |all| &all.runs)?;
    table.add(negotiation::revoke_method(), |all| &all.negotiation)?;
    table.add(governance::quote_method(), |all| &all.governance)?;
    table.add(lifecycle::purge_method(), |all| &all.lifecycle)?;
    table.add(lifecycle::suspend_domain_method(), |all| &all.lifecycle)?;
    table.add(operate::snapshot_method(), |all| &all.operate)?;
    table.add(operate::optimize_method(), |all| &all.operate)?;
    table.add(runs::signal_method(), |all| &all.runs)?;
    table.add(runs::resume_method(), |all| &all.runs)?;
    table.add(runs::await_method(), |all| &all.runs)?;
    table.add(operate::state_method(), |all| &all.operate)?;
    #[cfg(feature = "a2a")]
    table.add(runs::task_method(), |all| &all.runs)?;
    table.add(hosting::provision_method(), |all| &all.hosting)?;
    table.add(hosting::list_tenants_method(), |all| &all.hosting)?;
    table.add(hosting::show_tenant_method(), |all| &all.hosting)?;
    table.add(hosting::configure_tenant_method(), |all| &all.hosting)?;
    table.add(hosting::remove_tenant_method(), |all| &all.hosting)?;
    table.add(hosting::deploy_method(), |all| &all.hosting)?;
    table.add(hosting::versions_method(), |all| &all.hosting)?;
    table.add(hosting::rollback_method(), |all| &all.hosting)?;
    table.add(hosting::set_secret_method(), |all| &all.hosting)?;
    table.add(hosting::remove_secret_method(), |all| &all.hosting)?;
    table.add(hosting::logs_method(), |all| &all.hosting)?;
    table.add(hosting::issue_method(), |all| &all.hosting)?;
    table.add(hosting::list_agents_method(), |all| &all.hosting)?;
    table.add(hosting::configure_agent_method(), |all| &all.hosting)?;
    table.add(hosting::rotate_key_method(), |all| &all.hosting)?;
    table.add(hosting::replace_method(), |all| &all.hosting)?;
    table.add(negotiation::publish_method(), |all| &all.negotiation)?;
    table.add(negotiation::withdraw_method(), |all| &all.negotiation)?;
    table.add(hosting::console_link_method(), |all| &all.hosting)?;
    table.add(operate::rotate_registrar_method(), |all| &all.operate)?;
    table.add(escalations::shared_pending_method(), |all| &all.escalations)?;
    table.add(bodies::purge_method(), |all| &all.bodies)?;
    table.add(hosting::add_worker_key_method(), |all| &all.hosting)?;
    table.add(hosting::remove_worker_key_method(), |all| &all.hosting)?;
    table.add(hosting::attach_method(), |all| &all.hosting)?;
    table.add(hosting::fetch_version_method(), |all| &all.hosting)?;
    Ok(())
}

static TABLE: LazyLock<MethodTable> = LazyLock::new(|| {
    let mut table = MethodTable::default();
    fill(&mut table).expect("the built-in methods are valid");
    table
});

/// The routes and contracts of the built-in methods.
pub fn builtins() -> &'static Builtins {
    &TABLE.builtins
}

/// Runs a built-in's handler, on input that has passed its schema.
pub async fn answer_builtin(
    features: &Features,
    builtin: &Builtin,
    input: Value,
    call: MethodCall<'_>,
) -> Result<Answer, Failure> {
    let method = TABLE.methods.get(builtin.number).and_then(Option::as_ref);
    method.ok_or_else(|| internal("a built-in has no handler"))?.answer(features, input, call).await
}

#[derive(Default)]
struct MethodTable {
    builtins: Builtins,
    /// By [`Builtin::number`].
    methods: Vec<Option<Method<Features>>>,
}

impl MethodTable {
    fn add<F: 'static>(
        &mut self,
        method: Method<Arc<F>>,
        feature: fn(&Features) -> &Arc<F>,
    ) -> Result<(), Invalid> {
        self.builtins.add(method.spec, &(method.input_schema)()?)?;
        self.methods.push(Some(method.within(feature)));
        Ok(())
    }

    fn add_without_handler(
        &mut self,
        spec: MethodSpec,
        input_schema: fn() -> Result<Schema, Invalid>,
    ) -> Result<(), Invalid> {
        self.builtins.add(spec, &input_schema()?)?;
        self.methods.push(None);
        Ok(())
    }
}
