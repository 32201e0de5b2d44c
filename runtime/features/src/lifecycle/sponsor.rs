//! An agent registers others from a template, within its own scope, owner and quota.

use agtp_core::{
    directory::Agent,
    failures::{invalid, unproven},
    files::{AgentFiles, AgentTemplate},
    request::{Authorizer, MethodCall},
    rows::QUOTAS,
};
use agtp_model::{AgentName, Authority, Failure, GenesisTerms, PublicKey, ScopeSet, Status, quote};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Lifecycle;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Applicant {
    #[schemars(with = "String")]
    pub(crate) name: AgentName,
    #[schemars(with = "String")]
    pub(crate) public_key: PublicKey,
    #[schemars(with = "Option<Vec<String>>")]
    pub(crate) scope: Option<ScopeSet>,
}

/// No policy lets a bare id register. Nor may an agent do it on its caller's behalf: with a key of
/// its own choosing, it would keep that caller's scope after the turn.
pub(crate) fn require_sponsor(call: &MethodCall<'_>) -> Result<Authority, Failure> {
    if call.authority.is_none() && call.caller.named.is_some() {
        return Err(unproven("registering needs proof of the caller's key; sign the request"));
    } else if call.caller.agent.as_ref().is_some_and(|agent| agent.home.is_some()) {
        return Err(not_hosted_here());
    }
    if call.caller.agent.as_ref().is_some_and(|agent| agent.tenant_id.is_some()) {
        return Err(not_for_tenants());
    }
    call.in_person().cloned()
}

impl Lifecycle {
    /// An agent that this sponsor has registered before, with the same key, is simply named again.
    pub(super) fn register_from_template(
        &self,
        sponsor: &Authority,
        name: &str,
        applicants: &[Applicant],
    ) -> Result<Vec<Value>, Failure> {
        sponsor.authorize(&ScopeSet::from_iter([AgentTemplate::register_scope()]), false)?;
        let setup = self.shard.setup();
        let template = setup.config.templates.get(name).ok_or_else(|| {
            Failure::new(
                404,
                "template-not-found",
                format!("this host has no template {}; ask its operator", quote(name)),
            )
        })?;
        sponsor.authorize(&template.required_scopes, false)?;
        let parent = self.shard.view().known(sponsor.id())?;
        let issue = |applicant: &Applicant| {
            // An agent that a sponsor registers has no holder, so it would serve anyone under that name.
            if setup.config.template_on_call(applicant.name.as_str()).is_some() {
                return Err(invalid(format!(
                    "{} is a name that its first call takes; call it, or choose another name",
                    applicant.name
                )));
            }
            let scope = check_applicant(sponsor, template, applicant)?;
            self.issue(&parent, (name, template), &applicant.name, applicant.public_key, scope)
        };
        let issued = applicants.iter().map(issue).collect::<Result<Vec<_>, _>>()?;

        let mut enrolments = self.enrol(Authorizer::Agent(sponsor.id()));
        // Issuing takes a while, and a suspension holds from the moment that it is acknowledged.
        enrolments.edit.tx.view.known(sponsor.id())?.may_call()?;
        let quota_key = QUOTAS.key((sponsor.id(), name));
        let mut used = enrolments.edit.tx.get(&quota_key)?.unwrap_or(0);
        let mut registered = Vec::new();
        for files in &issued {
            let profile = &files.profile;
            let stored = enrolments.stored_as(&files.profile.name)?;
            let same = stored.filter(|row| row.standing.status != Status::Retired).filter(|row| {
                (row.sponsor, row.profile.public_key, &row.profile.grant, &row.kind)
                    == (Some(sponsor.id()), profile.public_key, &profile.grant, &files.kind)
            });
            let first_event =
                same.is_none().then(|| enrolments.add(files, Some(sponsor.id()))).transpose()?;
            used += usize::from(same.is_none());
            if same.is_none() && used > template.quota.get() {
                return Err(quota_exceeded(template));
            }
            registered.push(json!({"agent_id": same.map_or(profile.id, |row| row.profile.id), "name": profile.name, "audit_id": first_event}));
        }
        enrolments.edit.tx.put(&quota_key, &used);
        enrolments.edit.commit()?;
        Ok(registered)
    }

    /// An agent of a template, with its sponsor's owner and zone.
    pub(super) fn issue(
        &self,
        sponsor: &Agent,
        (template_name, template): (&str, &AgentTemplate),
        name: &AgentName,
        public_key: PublicKey,
        scope: &ScopeSet,
    ) -> Result<AgentFiles, Failure> {
        let mut terms = GenesisTerms::new(name.clone(), &sponsor.profile.owner, scope.clone());
        sponsor.zone().clone_into(&mut terms.governance_zone);
        terms.public_key = Some(public_key);
        let description =
            template.description.as_deref().unwrap_or("An agent made from a template.");
        let mut files = AgentFiles::issue(
            &terms,
            description,
            template.kind.clone(),
            &self.node.registrar(),
            self.shard.clock().now(),
        )
        .map_err(invalid)?;
        files.settings.clone_from(&template.settings);
        files.template = Some(template_name.to_owned());
        files.check_name().map_err(invalid)?;
        Ok(files)
    }
}

/// Returns the scope that the new agent is to have.
fn check_applicant<'a>(
    sponsor: &Authority,
    template: &'a AgentTemplate,
    applicant: &'a Applicant,
) -> Result<&'a ScopeSet, Failure> {
    let name = &applicant.name;
    let scope = applicant.scope.as_ref().unwrap_or(&template.scope);
    if !name.as_str().starts_with(&template.name_prefix) {
        return Err(invalid(format!(
            "{name} does not fit the template; begin its name with {}",
            template.name_prefix
        )));
    }
    if let Some(excess) = template.scope.lacks(scope).or_else(|| sponsor.scope().lacks(scope)) {
        let explanation = format!(
            "{name} would have {excess}, which the template or the caller's claim lacks; give it a smaller scope"
        );
        return Err(
            Failure::new(455, "scope-exceeds-parent", explanation).with("missing_scopes", excess)
        );
    }
    Ok(scope)
}

pub(super) fn quota_exceeded(template: &AgentTemplate) -> Failure {
    let explanation = format!(
        "one agent may register {} from this template; ask the operator for more",
        template.quota.get()
    );
    Failure::new(403, "quota-exceeded", explanation)
}

pub(super) fn not_hosted_here() -> Failure {
    Failure::new(403, "not-hosted-here", "an agent of another host cannot register agents here")
}

/// What a template makes would stand outside the tenant, its border and its quotas.
pub(super) fn not_for_tenants() -> Failure {
    let explanation = "the host's templates are not for tenants; have an administrator make the agent with `agtp-host agent new`";
    Failure::new(403, "not-for-tenants", explanation)
}
