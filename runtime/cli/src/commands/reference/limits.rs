//! The page of `[limits]`.

use agtp_server::{LimitEntry, Limits};

const INTRODUCTION: &str = "# Limits

Set these in `agtp-server.toml`. Each is a whole number of at least 1. Restart the host after a change: a reload applies only
`python_workers`.

```toml
[limits]
handler_seconds = 120
body_bytes = 16777216
```

A tenant has [quotas](../tenants.md#quotas) too. `agtp-host explain REASON` says more about [each refusal](reasons.md).
";

const FIXED: &str = "
## Bounds that cannot be set

| What | Bound |
|---|---|
| The header `Authority-Scope` | 4 KiB |
| The body of a method that the host answers itself | 64 KiB |
| The body of NOTIFY, ESCALATE and SUSPEND, from a proven caller | 256 KiB |
| The body of REGISTER, SUMMARIZE and DELEGATE, from a proven caller | `body_bytes` |
| The parts of any body | About 200,000 objects or 4,000,000 values. A method that the host answers itself takes a quarter of that |
";

pub(super) fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for group in Limits::entries().chunk_by(|one, next| one.group == next.group) {
        page += &format!("\n## {}\n\n", group[0].group);
        page += "| Limit | Default | What it bounds | Past it |\n|---|---|---|---|\n";
        for LimitEntry { name, default, about, .. } in group {
            let default = default.map_or("none".to_owned(), |number| with_unit(name, number));
            let about = about.trim().replace(" Past it: ", " | ");
            page += &format!("| `{name}` | {default} | {about} |\n");
        }
    }
    page + FIXED
}

/// The number as a file has it, and then in the largest unit that divides it.
fn with_unit(name: &str, number: u64) -> String {
    let units: &[(u64, &str)] = match name {
        _ if name.contains("bytes") => &[(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")],
        _ if name.ends_with("_seconds") && number > 60 => {
            &[(86_400, "d"), (3600, "h"), (60, "min")]
        }
        _ => &[],
    };
    match units.iter().find(|(size, _)| number.is_multiple_of(*size)) {
        Some((size, unit)) => format!("{number} ({} {unit})", number / size),
        None => number.to_string(),
    }
}
