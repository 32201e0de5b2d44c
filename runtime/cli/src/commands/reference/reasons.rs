//! The page of failure reasons.

use crate::commands::explain::{Reason, reasons};

const INTRODUCTION: &str = "# Failure reasons

A response that is not a success has a body like this one:

```json
{\"status\": 503, \"reason\": \"agent-parked\", \"explanation\": \"…\", \"retryable\": false, \"side_effects\": \"none\", \"partial\": false}
```

Programs can rely on `reason`. The `explanation` is for people, and says what to do in the case at hand. Repeating the request
is safe if `retryable` is true and `side_effects` is `none`. An endpoint's own declared errors come with 422, and are not listed here.

`agtp-host explain REASON` prints one entry of this page, and `agtp-host explain 429` lists those of one status.

| Reason | Status | Cause | Remedy |
|---|---|---|---|
";

pub(super) fn page() -> String {
    let row = |(name, reason): (String, Reason)| {
        let see = reason.see.iter().map(|page| format!(" See [{page}](../{page})."));
        let (statuses, see) = (reason.statuses(), String::from_iter(see));
        format!("| `{name}` | {statuses} | {} | {}{see} |\n", reason.cause, reason.remedy)
    };
    INTRODUCTION.to_owned() + &String::from_iter(reasons().into_iter().map(row))
}
