//! Finds agents by their words, at a cost that follows the matches and not the fleet.
//!
//! Agents with one description, kind and zone form a group, whose words are written once. An
//! endpoint's words are not stored: they lead to a kind, and a kind is one more word of a group.

use std::collections::{BTreeSet, HashMap, HashSet};

use agtp_model::{Digest, Profile, Status, Terms, Tier};
use agtp_storage::{Batch, Error, Store};
use serde_json::json;

use super::{Agent, Directory};
use crate::{
    rows::{self, AgentRow},
    setup::HOST,
};

const BY_NAME: u8 = b'n';
const BY_GROUP: u8 = b'g';

/// What few agents are. Under its prefix are their names, as under [`rows::NAMES`].
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    /// Any but active.
    Status(Status),
    Parked,
    /// It claims Tier 1 or Tier 3.
    OtherTier,
    /// It is active, and has the issuer and the domain that hash to this.
    ActiveIn(Digest),
}

impl Mark {
    pub(crate) fn active_in(issuer: &agtp_model::PublicKey, domain: &str) -> Self {
        let domain = domain.trim().trim_end_matches('.').to_lowercase();
        Self::ActiveIn(Digest::of_parts(&[issuer.as_bytes(), domain.as_bytes()]))
    }

    pub(crate) fn prefix(self) -> Vec<u8> {
        match self {
            Self::ActiveIn(domain) => [b"marked/domain/", &domain.0[..16]].concat(),
            Self::Status(status) => format!("marked/{status}/").into(),
            Self::Parked => b"marked/parked/".into(),
            Self::OtherTier => b"marked/tier/".into(),
        }
    }

    fn keys(AgentRow { profile, standing, .. }: &AgentRow) -> BTreeSet<Vec<u8>> {
        let marks = [
            (standing.status != Status::Active).then_some(Self::Status(standing.status)),
            standing.is_parked.then_some(Self::Parked),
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
pub(super) fn update(store: &Store, changed: &[AgentRow], batch: &mut Batch) -> Result<(), Error> {
    let (mut joined, mut left) = (HashSet::new(), HashMap::new());
    let mut removed = HashSet::new();
    for new in changed {
        let old: Option<AgentRow> = rows::get(store, &rows::agent(new.profile.id))?;
        let (were, are) = (old.as_ref().map(Mark::keys).unwrap_or_default(), Mark::keys(new));
        were.difference(&are).for_each(|key| batch.delete(key));
        are.difference(&were).for_each(|key| rows::put(batch, key, &new.profile.id));
        let (before, after) = (old.as_ref().map(own_keys).unwrap_or_default(), own_keys(new));
        if before == after {
            continue;
        }
        for key in before.difference(&after) {
            batch.delete(key);
            removed.insert(key.clone());
        }
        after.difference(&before).for_each(|key| rows::put(batch, key, &()));
        if !after.is_empty() && joined.insert(group_of(new)) {
            group_keys(new).for_each(|key| rows::put(batch, &key, &()));
        }
        left.extend(old.map(|old| (group_of(&old), old)));
    }
    // A group's words go with its last member.
    for (group, member) in left.iter().filter(|(group, _)| !joined.contains(*group)) {
        let mut members = store.scan_keys(&rows::group(&group.0), None);
        let stays =
            members.find(|found| !found.as_ref().is_ok_and(|(key, _)| removed.contains(key)));
        if stays.transpose()?.is_none() {
            group_keys(member).for_each(|key| batch.delete(&key));
        }
    }
    Ok(())
}

/// The keys of words whose groups have no member, which the first release left behind.
pub(crate) fn unused_words(store: &Store) -> impl Iterator<Item = Result<Vec<u8>, Error>> {
    let unless_used = |found: Result<(Vec<u8>, usize), Error>| {
        let (key, _) = found?;
        let after_zone = key.get(rows::term("", "").len() - 1..).unwrap_or_default();
        let posting = after_zone.splitn(2, |byte| *byte == 0).nth(1).unwrap_or_default();
        let Some(group) = posting.strip_prefix(&[BY_GROUP]) else { return Ok(None) };
        let member = store.scan_keys(&rows::group(group), None).next().transpose()?;
        Ok(member.is_none().then_some(key))
    };
    store.scan_keys(rows::TERMS, None).filter_map(move |found| unless_used(found).transpose())
}

impl Directory {
    /// Up to `most` agents of a zone that may have one of the terms, those with the rarest terms
    /// first, and whether that is all of them. It wakes and caches nobody.
    pub(crate) fn candidates(
        &self,
        zone: &str,
        terms: &Terms,
        most: usize,
    ) -> Result<(Vec<Agent>, bool), Error> {
        let setup = self.setup();
        let mut lists = Vec::new();
        for term in terms.iter() {
            let mut names = Vec::from_iter(setup.programs.agents_with(term).map(String::from));
            for term in setup.programs.kinds_with(term).map(kind_term).chain([term.to_owned()]) {
                self.gather(&rows::term(zone, &term), most + 1, &mut names)?;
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
    pub(crate) fn serving(&self, zone: &str, per_kind_max: usize) -> Result<Vec<Agent>, Error> {
        let (setup, mut names) = (self.setup(), Vec::new());
        for (name, _) in setup.programs.all() {
            let most = names.len() + per_kind_max;
            self.gather(&rows::term(zone, &kind_term(name)), most, &mut names)?;
        }
        names.extend(setup.programs.mounts().map(|(name, ..)| name.to_string()));
        self.load(zone, names.iter())
    }

    fn load<'n>(
        &self,
        zone: &str,
        names: impl Iterator<Item = &'n String>,
    ) -> Result<Vec<Agent>, Error> {
        let mut agents = Vec::new();
        for name in names {
            if let Some(id) = rows::get(&self.store, &rows::name(name))? {
                agents.push(self.dress(rows::expect(&self.store, &rows::agent(id))?));
            }
        }
        agents.retain(|agent| zone_of(&agent.profile) == zone);
        Ok(agents)
    }

    fn gather(&self, prefix: &[u8], most: usize, names: &mut Vec<String>) -> Result<(), Error> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        for posting in self.store.scan(prefix, None) {
            match posting?.0[prefix.len()..].split_first() {
                _ if names.len() >= most => break,
                Some((&BY_GROUP, group)) => {
                    let members = rows::group(group);
                    for member in self.store.scan(&members, None).take(most - names.len()) {
                        names.push(text(&member?.0[members.len()..]));
                    }
                }
                name => names.extend(name.map(|(_, name)| text(name))),
            }
        }
        Ok(())
    }
}

impl Agent {
    pub(crate) fn zone(&self) -> &str {
        zone_of(&self.profile)
    }

    /// The words of its name, description and capabilities.
    pub(crate) fn own_terms(&self) -> Terms {
        let mut terms = described(&self.profile);
        terms.add(self.profile.name.as_str());
        terms
    }
}

fn own_keys(row: &AgentRow) -> BTreeSet<Vec<u8>> {
    let (name, zone) = (row.profile.name.as_str(), zone_of(&row.profile));
    if name == HOST || row.standing.status == Status::Retired {
        return BTreeSet::new();
    }
    let by_name = Terms::each_in(name)
        .map(|term| [&rows::term(zone, &term), &[BY_NAME][..], name.as_bytes()].concat());
    by_name.chain([[&rows::group(&group_of(row).0), name.as_bytes()].concat()]).collect()
}

/// The keys that lead from words to the group that a row is in.
fn group_keys(row: &AgentRow) -> impl Iterator<Item = Vec<u8>> {
    let (group, zone) = (group_of(row), zone_of(&row.profile));
    let terms = described(&row.profile).into_iter().chain(row.kind.as_deref().map(kind_term));
    terms.map(move |term| [&rows::term(zone, &term), &[BY_GROUP][..], &group.0].concat())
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

/// No word has a colon.
fn kind_term(kind: &str) -> String {
    format!("kind:{kind}")
}

fn zone_of(profile: &Profile) -> &str {
    profile.governance_zone.as_deref().unwrap_or("zone:default")
}
