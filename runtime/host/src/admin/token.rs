//! The link to the console, and the check of its token.

use std::{fs, net::SocketAddr, time::Duration};

use agtp_model::Failure;

use crate::{
    Deployment, Error, TokenKind, access_tokens::bearer, deployment::reachable, host::Host,
};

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
        let token = self.issue_token(TokenKind::Console, None, lifetime)?;
        let scheme = crate::net::web::url(address).replace(&address.to_string(), "");
        Ok(format!("{scheme}{}/#token={token}", reachable(address)))
    }
}

pub(super) fn check(host: &Host, authorization: &str) -> Result<(), Failure> {
    match host.deployment.check_token(TokenKind::Console, bearer(authorization)) {
        Some(_) => Ok(()),
        None => Err(Failure::new(
            401,
            "token-required",
            "the token is missing, wrong, expired or revoked; open the link that `agtp-host console DIR` prints",
        )),
    }
}
