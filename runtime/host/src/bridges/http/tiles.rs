//! The log's tree as C2SP tlog-tiles, for monitors. It has only hashes, and a request for it leaves no
//! record, or every monitor would keep the log growing.

use agtp_core::files::ReadAcl;
use agtp_model::Failure;
use agtp_wire::log::Tile;
use bytes::Bytes;
use hyper::header::{CACHE_CONTROL, HeaderValue};

use super::{Answer, HttpConnection, reply};
use crate::net::Ingress;

pub(super) const PREFIX: &str = "/.well-known/agtp/log/";

/// `path` is what follows the prefix.
pub(super) async fn respond(connection: &HttpConnection, path: &str) -> Answer {
    let ingress = &connection.ingress;
    let read_acl = ingress.shard.setup().config.audit.read_acl;
    if !matches!(read_acl, ReadAcl::Parties | ReadAcl::Public) {
        let explanation = "this host does not show its log to everyone; ask its operator";
        return connection.refuse(Failure::new(403, "inspect-forbidden", explanation)).await;
    }
    match ingress.pipeline.admit_stranger(connection.address.ip())? {
        Ok(()) => {}
        Err(failure) => return connection.refuse(failure).await,
    }
    let path = path.to_owned();
    let read = move |ingress: &Ingress| read(ingress, &path);
    let mut response = match ingress.node.run_blocking(false, ingress, read).await {
        Ok(Some((media_type, body))) => reply::static_file(media_type, body),
        Ok(None) => reply::bare(404),
        Err(_) => reply::bare(500),
    };
    // After a restore, the same path may have another tile.
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    Some(response)
}

fn read(ingress: &Ingress, path: &str) -> Result<Option<(&'static str, Bytes)>, Failure> {
    if path == "checkpoint" {
        let checkpoint = ingress.witnesses.published()?;
        return Ok(Some(("text/plain; charset=utf-8", checkpoint.to_string().into())));
    }
    let Some(tile) = path.strip_prefix("tile/").and_then(Tile::parse) else { return Ok(None) };
    Ok(ingress.shard.log().tile(tile)?.map(|bytes| ("application/octet-stream", bytes.into())))
}
