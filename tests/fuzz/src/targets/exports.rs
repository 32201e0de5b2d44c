//! Exports: a file that the auditor finds whole and intact has exactly the entries that were signed.

use std::{fs, sync::LazyLock};

use agtp_audit::{Evidence, Verdict};
use agtp_model::AuditId;
use agtp_wire::{
    log::{
        Checkpoint,
        merkle::{Frontier, leaf},
    },
    signed::{Event, Record, Signer},
};
use serde_json::json;

const RECORDS: u64 = 3;

/// An export, and its last record. Through its chain, that stands for all the others.
static GENUINE: LazyLock<(String, AuditId)> = LazyLock::new(|| {
    let (signer, mut tree, mut record, mut rows) =
        (Signer::new(&super::key()), Frontier::default(), Record::default(), String::new());
    record.server_id = "host".to_owned();
    let mut entries = vec![
        Event::first(record.agent_id, "host", "host".to_owned(), record.issued_at).sign(&signer),
    ];
    for sequence in 1..=RECORDS {
        record.sequence = Some(sequence);
        let entry = record.sign(&signer);
        record.previous_audit_id = AuditId::of(&entry);
        entries.push(entry);
    }
    for (position, entry) in entries.iter().enumerate() {
        tree.push(leaf(AuditId::of(entry)));
        rows += &format!("{}\n", json!({"position": position, "entry": entry}));
    }
    let head = json!({"agtp_export": 1, "checkpoint": Checkpoint::sign("host", (RECORDS + 1, tree.root()), [&signer]), "key_rotations": [], "filter": {}, "consistency": []});
    (format!("{head}\n{rows}"), record.previous_audit_id)
});

pub(super) fn seeds() -> Vec<Vec<u8>> {
    super::texts(&[&GENUINE.0])
}

pub(super) fn check(input: &[u8]) -> bool {
    static FILE: LazyLock<tempfile::NamedTempFile> =
        LazyLock::new(|| tempfile::NamedTempFile::new().unwrap());
    static EVIDENCE: LazyLock<Evidence> = LazyLock::new(|| {
        let mut evidence = Evidence::default();
        (evidence.keys, evidence.expects_whole) =
            ([super::key().public_key()].into_iter().collect(), true);
        evidence
    });
    fs::write(FILE.path(), input).unwrap();
    let report = agtp_audit::verify(FILE.path(), &EVIDENCE)
        .ok()
        .filter(|report| report.verdict == Verdict::Intact);
    report
        .inspect(|report| {
            assert_eq!(
                (report.records, report.agents[0].events, report.agents[0].head),
                (RECORDS, 1, Some(GENUINE.1))
            )
        })
        .is_some()
}
