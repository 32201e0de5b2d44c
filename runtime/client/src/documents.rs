//! Identity documents, checked on their own terms whenever a reply holds one.

use agtp_model::{AgentId, Genesis, IdentityDocument, Invalid, Timestamp};
use agtp_wire::{
    Request,
    body::query_pairs,
    header,
    signed::{KeySet, verify_document, verify_manifest, verify_namespace},
};

use crate::{Call, Error, Reply};

/// What a reply must be follows from what was asked, not from what the host calls it.
pub(crate) fn check(
    call: &Call,
    request: &Request,
    reply: &Reply,
    keys: &KeySet,
) -> Result<(), Error> {
    if !matches!(request.method(), "DISCOVER" | "DESCRIBE") || reply.failure().is_some() {
        return Ok(());
    }
    let sent = || agtp_model::json::parse(&request.body, agtp_model::json::DEPTH_DEFAULT).ok();
    let parameter = |name: &str| {
        let in_body = sent().and_then(|body| {
            body[name].as_str().or(body["parameters"][name].as_str()).map(String::from)
        });
        in_body.or_else(|| {
            query_pairs(request.query())
                .flatten()
                .filter(|(key, _)| key == name)
                .last()
                .map(|(_, value)| value)
        })
    };
    // An id in the request is authoritative. A name means whichever agent the receipt says.
    let asked = call
        .uri
        .agent()
        .and_then(|label| label.parse().ok())
        .or_else(|| parameter("agent_id")?.parse().ok());
    let expected = asked.or(reply.record().target_agent_id).unwrap_or(reply.record().agent_id);
    let is_of = |id: AgentId| {
        if id == expected {
            Ok(())
        } else {
            Err(Invalid::new(format!("it is that of {id}, not of {expected}")))
        }
    };

    let media_type = reply.response().headers.get(header::CONTENT_TYPE).unwrap_or_default();
    let segments: Vec<_> = request.path().split('/').skip(1).collect();
    let body = reply.json()?;
    let (document, verdict) =
        match (request.method(), segments.as_slice(), parameter("format").as_deref()) {
            ("DISCOVER", ["genesis"] | ["agents", _, "genesis"], _)
            | ("DISCOVER", ["agents", _], Some("certificate")) => {
                ("Genesis", Genesis::verify(body).and_then(|genesis| is_of(genesis.id())))
            }
            ("DISCOVER", ["agents", _, "status"], _)
            | ("DISCOVER", ["agents", _], Some("status")) => {
                let id = || body["canonical_id"].as_str().unwrap_or_default().parse();
                ("status document", verify_document(&body, keys).and_then(|()| is_of(id()?)))
            }
            ("DISCOVER", ["agents", _], Some("agent-card")) => return Ok(()),
            ("DISCOVER", ["agents"], Some("namespace")) => {
                ("Namespace Document", verify_namespace(&body, keys, Timestamp::now()))
            }
            ("DISCOVER", [""], _) if body.get("manifest_signature").is_some() => {
                ("manifest", verify_manifest(&body, keys))
            }
            (method, path, _)
                if (method == "DISCOVER" && matches!(path, ["agents", _]))
                    || media_type.contains(".identity+") =>
            {
                (
                    "Identity Document",
                    IdentityDocument::verify(body).and_then(|document| is_of(document.agent_id())),
                )
            }
            _ => return Ok(()),
        };
    verdict.map_err(|cause| Error::Rejected(document, cause))
}
