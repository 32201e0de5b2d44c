//! The console's token: the registrar's signed word that its bearer may look, until a time.

use std::{fs, net::SocketAddr, time::Duration};

use agtp_model::{Failure, Timestamp};
use agtp_wire::signed::{Jws, Signer};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Deployment, Error, deployment::reachable, host::Host};

#[derive(Serialize, Deserialize)]
struct Claims {
    aud: Audience,
    exp: i64,
}

#[derive(Serialize, Deserialize)]
enum Audience {
    #[serde(rename = "agtp-host-console")]
    Console,
}

impl Deployment {
    /// A link that opens the running host's console, for so long. Its token is in the fragment,
    /// which a browser sends to nobody.
    pub fn console_link(&self, lifetime: Duration) -> Result<String, Error> {
        let root = self.root().display();
        if self.address().is_none() {
            return Err(Error::Refused(format!(
                "no host is serving {root}; start one with `agtp-host serve {root}`"
            )));
        }
        let address = fs::read_to_string(self.admin_address_file())
            .ok()
            .and_then(|text| text.trim().parse::<SocketAddr>().ok());
        let address = address.ok_or_else(|| {
            Error::Refused("the console is off; set listen = \"127.0.0.1:4481\" under [admin] in agtp-server.toml, and restart".to_owned())
        })?;
        let claims =
            Claims { aud: Audience::Console, exp: Timestamp::now().plus(lifetime).unix_seconds() };
        let token = Signer::new(&self.registrar_key()?).sign(json!(claims).to_string().as_bytes());
        let scheme = crate::net::web::url(address).replace(&address.to_string(), "");
        Ok(format!("{scheme}{}/#token={token}", reachable(address)))
    }
}

pub(super) fn check(host: &Host, token: Option<&str>) -> Result<(), Failure> {
    let claims = token.and_then(|token| {
        Jws::parse(token).ok()?.verify::<Claims>(&host.registrar.public_key()).ok()
    });
    match claims {
        Some(claims) if claims.exp > Timestamp::now().unix_seconds() => Ok(()),
        _ => Err(Failure::new(
            401,
            "token-required",
            "the token is missing, wrong or expired; open the link that `agtp-host console DIR` prints",
        )),
    }
}
