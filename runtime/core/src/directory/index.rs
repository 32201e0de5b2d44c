//! Finds agents by their words, at a cost that follows the matches and not the fleet.
//!
//! Agents with one description, kind and zone form a group, whose words are written once. An
//! endpoint's words are not stored: they lead to a kind, and a kind is one more word of a group.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use agtp_model::{AgentId, Digest, Profile, Status, Terms, Tier};
use agtp_storage::Batch;
use serde_json::json;

use super::{Directory, agent::Agent};
use crate::{
    error::StoreError,
    files::HOST,
    rows::{AGENTS, AgentRow, NAMES, RowKey, Rows, Table, encode},
    setup::{Setup, tenants::Release},
};

/// By zone, word, and then an agent's name or a group: nothing. It says who has that word.
const WORDS: Table<Vec<u8>, ()> = Table::single_writer(b"term/");
/// By group and name: nothing. It lists the agents that are described alike.
const GROUPS: Table<(Digest, String), ()> = Table::single_writer(b"group/");
/// By mark and name: the agent's id.
const MARKED: Table<Vec<u8>, AgentId> = Table::single_writer(b"marked/");

/// The byte after a word, which says whether a name or a group follows.
const BY_NAME: u8 = b'n';
const BY_GROUP: u8 = b'g';
const ZONE_HASH_BYTES: usize = 8;

/// A property that few agents have. Each has an index, so that listing them reads no others.
#[derive(Clone, Copy)]
pub enum Mark {
    /// Any but active.
    Status(Status),
    /// The host has parked it after too many crashes.
    Parked,
    /// It claims Tier 1 or Tier 3.
    OtherTier,
    /// It is active, and has the issuer and the domain that hash to this.
    ActiveIn(Digest),
    /// It belongs to this tenant.
    InTenant(AgentId),
    /// It is an administrator of this tenant, or with `None` of the host.
    AdminOf(Option<AgentId>),
}

impl Mark {
    /// The mark of the active agents that one registrar issued under one domain.
    pub fn active_in(issuer: &agtp_model::PublicKey, domain: &str) -> Self {
        let domain = domain.trim().trim_end_matches('.').to_lowercase();
        Self::ActiveIn(Digest::of_parts(&[issuer.as_bytes(), domain.as_bytes()]))
    }

    fn prefix(self) -> Vec<u8> {
        match self {
            Self::ActiveIn(domain) => [b"domain/", &domain.0[..16]].concat(),
            Self::InTenant(tenant) => [b"tenant/", &tenant.0[..]].concat(),
            Self::AdminOf(tenant) => [b"admin/", &tenant.unwrap_or_default().0[..]].concat(),
            Self::Status(status) => format!("{status}/").into(),
            Self::Parked => b"parked/".into(),
            Self::OtherTier => b"tier/".into(),
        }
    }

    fn keys(AgentRow { profile, standing, tenant, is_admin, .. }: &AgentRow) -> BTreeSet<Vec<u8>> {
        let marks = [
            (standing.status != Status::Active).then_some(Self::Status(standing.status)),
            standing.is_parked.then_some(Self::Parked),
            tenant.map(Self::InTenant),
            is_admin.then_some(Self::AdminOf(*tenant)),
            profile
                .org_domain
                .as_ref()
                .filter(|_| standing.status == Status::Active)
                .map(|domain| Self::active_in(&profile.issuer, domain)),
            (profile.trust.resolve(true).trust_tier != Tier::Asserted).then_some(Self::OtherTier),
        ];
        marks
            .into_iter()
            .flatten()
            .map(|mark| [&mark.prefix(), profile.name.as_str().as_bytes()].concat())
            .collect()
    }
}

/// Brings the index up to changed rows, in their batch.
pub(super) fn update(
    rows: &Rows,
    changed: &[AgentRow],
    batch: &mut Batch,
) -> Result<(), StoreError> {
    let mut joined = HashSet::new();
    let mut left = HashMap::new();
    let mut removed = HashSet::new();
    for new in changed {
        let old = rows.get(&AGENTS.key(new.profile.id))?;
        let were = old.as_ref().map(Mark::keys).unwrap_or_default();
        let are = Mark::keys(new);
        were.difference(&are).for_each(|key| batch.delete(MARKED.key(key).as_bytes()));
        are.difference(&were).for_each(|key| MARKED.key(key).put_in(batch, &new.profile.id));
        let before = old.as_ref().map(own_keys).unwrap_or_default();
        let after = own_keys(new);
        if before == after {
            continue;
        }
        for key in before.difference(&after) {
            batch.delete(key);
            removed.insert(key.clone());
        }
        after.difference(&before).for_each(|key| batch.put(key, encode(&())));
        if !after.is_empty() && joined.insert(group_of(new)) {
            group_keys(new).for_each(|key| key.put_in(batch, &()));
        }
        left.extend(old.map(|old| (group_of(&old), old)));
    }
    // A group's words go with its last member.
    for (group, member) in left.iter().filter(|(group, _)| !joined.contains(*group)) {
        let mut members = rows.keys(GROUPS.under(*group));
        let is_removed =
            |(_, name): &(Digest, String)| removed.contains(GROUPS.key((*group, name)).as_bytes());
        let stays = members.find(|found| !found.as_ref().is_ok_and(is_removed));
        if stays.transpose()?.is_none() {
            group_keys(member).for_each(|key| batch.delete(key.as_bytes()));
        }
    }
    Ok(())
}

/// The keys of words whose groups have no member. The first release left those behind.
pub fn unused_words(rows: &Rows) -> impl Iterator<Item = Result<RowKey<()>, StoreError>> {
    let unless_used = |key: Result<Vec<u8>, StoreError>| {
        let key = key?;
        let after_zone = key.get(ZONE_HASH_BYTES..).unwrap_or_default();
        let posting = after_zone.splitn(2, |byte| *byte == 0).nth(1).unwrap_or_default();
        let Some(group) = posting.strip_prefix(&[BY_GROUP]) else { return Ok(None) };
        let member = rows.keys(GROUPS.starting_with(group)).next().transpose()?;
        Ok(member.is_none().then(|| WORDS.key(&key)))
    };
    rows.keys(WORDS.all()).filter_map(move |key| unless_used(key).transpose())
}

impl Directory {
    /// The names and ids of the agents that have a mark, or else of all agents, after a name.
    pub fn names(
        &self,
        mark: Option<Mark>,
        after: Option<&str>,
    ) -> Box<dyn Iterator<Item = Result<(String, AgentId), StoreError>> + '_> {
        let Some(prefix) = mark.map(Mark::prefix) else {
            return Box::new(self.rows.scan(NAMES.all().after(after)));
        };
        let after = after.map(|name| [&prefix, name.as_bytes()].concat());
        let marked = self.rows.scan(MARKED.starting_with(&prefix).after(after.as_deref()));
        Box::new(marked.map(move |row| {
            row.map(|(key, id)| (String::from_utf8_lossy(&key[prefix.len()..]).into_owned(), id))
        }))
    }

    /// Up to `most` agents of a zone that may have one of the terms, those with the rarest terms
    /// first, and whether that is all of them. It wakes and caches nobody.
    pub fn candidates(
        &self,
        zone: &str,
        terms: &Terms,
        most: usize,
    ) -> Result<(Vec<Agent>, bool), StoreError> {
        let setup = self.setup();
        let release = release_in(&setup, zone);
        let programs = release.as_ref().map_or(&setup.programs, |release| &release.programs);
        let mut lists = Vec::new();
        for term in terms.iter() {
            let mut names = Vec::from_iter(programs.agents_with(term).map(String::from));
            for term in programs.kinds_with(term).map(kind_term).chain([term.to_owned()]) {
                self.gather(&word(zone, &term), most + 1, &mut names)?;
            }
            lists.push(names);
        }
        lists.sort_by_key(Vec::len);
        let mut seen = HashSet::new();
        let mut names = lists.iter().flatten().filter(|name| seen.insert(*name));
        let agents = self.load(zone, names.by_ref().take(most))?;
        Ok((agents, names.next().is_none() && lists.iter().all(|names| names.len() <= most)))
    }

    /// The agents of a zone that have endpoint files, and the first few of each kind.
    pub fn serving(&self, zone: &str, per_kind_max: usize) -> Result<Vec<Agent>, StoreError> {
        let setup = self.setup();
        let release = release_in(&setup, zone);
        let programs = release.as_ref().map_or(&setup.programs, |release| &release.programs);
        let mut names = Vec::new();
        for (name, _) in programs.all() {
            let most = names.len() + per_kind_max;
            self.gather(&word(zone, &kind_term(name)), most, &mut names)?;
        }
        names.extend(programs.mounts().map(|(name, ..)| name.to_string()));
        self.load(zone, names.iter())
    }

    fn load<'n>(
        &self,
        zone: &str,
        names: impl Iterator<Item = &'n String>,
    ) -> Result<Vec<Agent>, StoreError> {
        let mut agents = Vec::new();
        for name in names {
            if let Some(id) = self.rows.get(&NAMES.key(name))? {
                agents.push(self.uncached(id)?);
            }
        }
        agents.retain(|agent| zone_of(&agent.profile) == zone);
        Ok(agents)
    }

    /// Adds the names of the agents that have a word, until there are `most`.
    fn gather(&self, word: &[u8], most: usize, names: &mut Vec<String>) -> Result<(), StoreError> {
        for posting in self.rows.keys(WORDS.starting_with(word)) {
            match posting?[word.len()..].split_first() {
                _ if names.len() >= most => break,
                Some((&BY_GROUP, group)) => {
                    for member in
                        self.rows.keys(GROUPS.starting_with(group)).take(most - names.len())
                    {
                        names.push(member?.1);
                    }
                }
                name => {
                    names.extend(name.map(|(_, name)| String::from_utf8_lossy(name).into_owned()))
                }
            }
        }
        Ok(())
    }
}

impl Agent {
    /// Its governance zone.
    pub fn zone(&self) -> &str {
        zone_of(&self.profile)
    }

    /// The words of its name, description and capabilities.
    pub fn own_terms(&self) -> Terms {
        let mut terms = described(&self.profile);
        terms.add(self.profile.name.as_str());
        terms
    }
}

/// The code that a zone's agents run, if it is a tenant's.
fn release_in(setup: &Setup, zone: &str) -> Option<Arc<Release>> {
    setup.tenants.of_zone(zone)?.release.clone().ok()
}

fn own_keys(row: &AgentRow) -> BTreeSet<Vec<u8>> {
    let name = row.profile.name.as_str();
    let zone = zone_of(&row.profile);
    if name == HOST || row.holder.is_some() || row.standing.status == Status::Retired {
        return BTreeSet::new();
    }
    let by_name = Terms::each_in(name).map(|term| {
        WORDS.key(&[&word(zone, &term), &[BY_NAME][..], name.as_bytes()].concat()).bytes
    });
    by_name.chain([GROUPS.key((group_of(row), name)).bytes]).collect()
}

/// The keys that lead from words to the group that a row is in.
fn group_keys(row: &AgentRow) -> impl Iterator<Item = RowKey<()>> {
    let group = group_of(row);
    let zone = zone_of(&row.profile);
    let terms = described(&row.profile).into_iter().chain(row.kind.as_deref().map(kind_term));
    terms.map(move |term| WORDS.key(&[&word(zone, &term), &[BY_GROUP][..], &group.0].concat()))
}

fn group_of(AgentRow { profile, kind, .. }: &AgentRow) -> Digest {
    Digest::of(
        json!([zone_of(profile), profile.description, profile.capabilities, kind]).to_string(),
    )
}

fn described(profile: &Profile) -> Terms {
    [&profile.description]
        .into_iter()
        .chain(&profile.capabilities)
        .flat_map(|text| Terms::each_in(text))
        .collect()
}

/// The start of the keys of one word in one zone.
fn word(zone: &str, term: &str) -> Vec<u8> {
    [&Digest::of(zone).0[..ZONE_HASH_BYTES], term.as_bytes(), b"\0"].concat()
}

/// No word has a colon.
fn kind_term(kind: &str) -> String {
    format!("kind:{kind}")
}

fn zone_of(profile: &Profile) -> &str {
    profile.governance_zone.as_deref().unwrap_or("zone:default")
}
