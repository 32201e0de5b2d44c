//! Amounts of named units: a budget, a price, or what was spent.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize, Serializer};

use crate::{Invalid, quote};

const DECIMALS: usize = 6;
const ONE: u64 = 10_u64.pow(DECIMALS as u32);
const UNITS_MAX: usize = 16;

/// Written as in `Budget-Limit`: `tokens=5000, financial=10.00USD`. Amounts are exact to six
/// decimal places.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Cost(BTreeMap<Unit, u64>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Unit {
    name: String,
    /// Empty for what is not money.
    currency: String,
}

impl Cost {
    /// Whether it names no unit.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How much it has of a unit, in whichever currency.
    pub fn amount(&self, unit: &str) -> Option<f64> {
        let (_, amount) = self.0.iter().find(|(own, _)| own.name == unit)?;
        Some(*amount as f64 / ONE as f64)
    }

    /// Each unit with its currency, which is empty for what is not money, and its amount.
    pub fn amounts(&self) -> impl Iterator<Item = (&str, &str, f64)> {
        self.0
            .iter()
            .map(|(unit, amount)| (&*unit.name, &*unit.currency, *amount as f64 / ONE as f64))
    }

    /// The same, without a unit.
    #[must_use]
    pub fn without(mut self, unit: &str) -> Self {
        self.0.retain(|own, _| own.name != unit);
        self
    }

    /// Both together, unless that has too many units.
    pub fn plus(&self, other: &Self) -> Result<Self, Invalid> {
        let mut sum = self.0.clone();
        for (unit, more) in &other.0 {
            let amount = sum.entry(unit.clone()).or_default();
            *amount = amount.saturating_add(*more);
        }
        match sum.len() {
            ..=UNITS_MAX => Ok(Self(sum)),
            _ => Err(Invalid(format!("that makes over {UNITS_MAX} units; count in fewer"))),
        }
    }

    /// What is left of each of its units.
    #[must_use]
    pub fn minus(&self, other: &Self) -> Self {
        let left = |(unit, amount): (&Unit, &u64)| {
            (unit.clone(), amount.saturating_sub(other.0.get(unit).copied().unwrap_or(0)))
        };
        Self(self.0.iter().map(left).collect())
    }

    /// A unit in which it is over a limit. A unit that the limit does not name is free, but a
    /// limit in one currency allows nothing in another.
    pub fn excess_over(&self, limit: &Self) -> Option<&str> {
        let (unit, _) = self.0.iter().find(|(unit, amount)| limit.allows(unit) < **amount)?;
        Some(&unit.name)
    }

    /// The limit that allows only what both do.
    #[must_use]
    pub fn within(&self, other: &Self) -> Self {
        let units = self.0.keys().chain(other.0.keys());
        Self(units.map(|unit| (unit.clone(), self.allows(unit).min(other.allows(unit)))).collect())
    }

    fn allows(&self, unit: &Unit) -> u64 {
        let is_named = || self.0.keys().any(|own| own.name == unit.name);
        self.0.get(unit).copied().unwrap_or_else(|| if is_named() { 0 } else { u64::MAX })
    }
}

fn read_item(item: &str) -> Option<(Unit, u64)> {
    let (name, value) = item.split_once('=')?;
    let name = name.trim();
    let value = value.trim();
    let (number, currency) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_sound = (1..=32).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
        && currency.len() == if name == "financial" { 3 } else { 0 }
        && currency.bytes().all(|byte| byte.is_ascii_uppercase())
        && !whole.is_empty()
        && fraction.len() <= DECIMALS
        && is_digits(whole)
        && is_digits(fraction);
    let amount = is_sound.then(|| format!("{whole}{fraction:0<DECIMALS$}"))?.parse().ok()?;
    Some((Unit { name: name.to_owned(), currency: currency.to_owned() }, amount))
}

impl FromStr for Cost {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut units = BTreeMap::new();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (unit, amount) = read_item(item).ok_or_else(|| {
                Invalid(format!("{} is no amount; write it like tokens=5000 or financial=10.00USD, with {DECIMALS} decimals at most", quote(item)))
            })?;
            if units.insert(unit, amount).is_some() || units.len() > UNITS_MAX {
                return Err(Invalid(format!(
                    "a unit is repeated, or there are over {UNITS_MAX}; give each once"
                )));
            }
        }
        Ok(Self(units))
    }
}

impl TryFrom<String> for Cost {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (place, (Unit { name, currency }, amount)) in self.0.iter().enumerate() {
            let fraction = format!("{:0DECIMALS$}", amount % ONE);
            let least = 2 * usize::from(!currency.is_empty());
            let fraction = &fraction[..fraction.trim_end_matches('0').len().max(least)];
            let comma = if place > 0 { ", " } else { "" };
            let point = if fraction.is_empty() { "" } else { "." };
            write!(f, "{comma}{name}={}{point}{fraction}{currency}", amount / ONE)?;
        }
        Ok(())
    }
}

impl Serialize for Cost {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(text: &str) -> Cost {
        text.parse().unwrap()
    }

    #[test]
    fn sums_are_exact_and_currencies_do_not_mix() {
        let sum = cost("financial=0.1USD, tokens = 7").plus(&cost("financial=0.2 USD")).unwrap();
        assert_eq!(sum.to_string(), "financial=0.30USD, tokens=7");
        assert_eq!(sum.excess_over(&cost("financial=0.3USD")), None);
        assert_eq!(sum.excess_over(&cost("financial=0.299999USD")), Some("financial"));
        assert_eq!(sum.excess_over(&cost("financial=9EUR")), Some("financial"));
        assert_eq!(
            sum.within(&cost("financial=9EUR")).to_string(),
            "financial=0.00EUR, financial=0.00USD, tokens=7"
        );
    }

    #[test]
    fn what_is_no_amount_is_refused() {
        for bad in [
            "tokens",
            "tokens=-1",
            "tokens=1e3",
            "a=.5",
            "a=0.0000001",
            "financial=1",
            "financial=1usd",
            "a=1,a=2",
            "a=99999999999999",
            "a=1é",
        ] {
            assert!(bad.parse::<Cost>().is_err(), "{bad}");
        }
    }
}
