//! Scopes and budgets, one on each line: they read back as themselves, and narrowing never widens.

use agtp_model::{Cost, ScopeSet};

pub(super) fn seeds() -> Vec<Vec<u8>> {
    super::texts(&[
        "a:b, c:*, mcp:tools:execute\n*:*, inspect:all\na:*:c",
        "tokens=5000, financial=10.50USD\ntokens=1.5",
    ])
}

pub(super) fn check(input: &[u8]) -> bool {
    let lines = || str::from_utf8(input).unwrap_or_default().lines().take(3);
    let scopes: Vec<ScopeSet> = lines().flat_map(str::parse).collect();
    for (one, other) in scopes.iter().flat_map(|one| scopes.iter().map(move |other| (one, other))) {
        assert_eq!(one.to_string().parse().as_ref(), Ok(one));
        let both = one.within(other);
        assert_eq!((one.lacks(&both), other.lacks(&both)), (None, None));
        for third in
            scopes.iter().filter(|third| one.lacks(other).is_none() && other.lacks(third).is_none())
        {
            assert_eq!(one.lacks(third), None, "covering is transitive");
        }
    }
    let costs: Vec<Cost> = lines().flat_map(str::parse).collect();
    for (one, other) in costs.iter().zip(costs.iter().rev()) {
        assert_eq!(one.to_string().parse().as_ref(), Ok(one));
        assert_eq!(one.minus(other).excess_over(one), None);
    }
    !(scopes.is_empty() && costs.is_empty())
}
