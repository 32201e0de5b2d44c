//! `echo`: the smallest agent, for trying a host out and for measuring it.

use agtp_model::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Endpoint, Kind, Outcome};

const ECHO: Endpoint<Text, Text> =
    Endpoint::new("QUERY", "/echoes", "Returns the text that it is sent.")
        .outcome("The caller has its text back.");

#[derive(Serialize, Deserialize, JsonSchema)]
struct Text {
    text: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Echo;

impl Echo {
    async fn echo(&self, text: Text, _: &Context) -> Outcome<Text> {
        Ok(text)
    }
}

pub(super) fn kind() -> Result<Kind, Invalid> {
    Kind::named("echo").reading(ECHO, Echo::echo).build()
}
