//! `${NAME}` in a setting, which keeps a secret out of its file.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Invalid, quote};

/// Puts each variable's value in its place. An error continues a sentence about the setting.
#[doc(hidden)]
pub fn fill_variables(
    mut template: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<String, Invalid> {
    let mut text = String::new();
    while let Some((before, after)) = template.split_once("${") {
        let (wanted, after) =
            after.split_once('}').ok_or_else(|| Invalid::new("has a ${ with no }; close it"))?;
        let unset = || {
            Invalid(format!(
                "needs the variable {wanted:.80}; set it in the host's environment, or as a tenant with `agtp-host secret set`"
            ))
        };
        text = text + before + variable(wanted).ok_or_else(unset)?.trim();
        template = after;
    }
    Ok(text + template)
}

/// Reads the setting `key`, which is null or a table of such texts. No error quotes a value.
#[doc(hidden)]
pub fn fill_table(
    key: &str,
    table: &Value,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<BTreeMap<String, String>, Invalid> {
    let table: Option<BTreeMap<String, String>> =
        serde_json::from_value(table.clone()).map_err(|_| {
            Invalid(format!("{key} is not a table of texts; write it like {{ NAME = \"value\" }}"))
        })?;
    let fill = |(name, template): (String, String)| match fill_variables(&template, &variable) {
        Ok(value) => Ok((name, value)),
        Err(cause) => Err(Invalid(format!("{} {cause}", quote(&name)))),
    };
    table.into_iter().flatten().map(fill).collect()
}
