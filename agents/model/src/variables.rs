//! `${NAME}` in a setting, which keeps a secret out of its file.

use crate::Invalid;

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
            Invalid(format!("needs the variable {wanted:.80}; set it in the host's environment"))
        };
        (text, template) = (text + before + variable(wanted).ok_or_else(unset)?.trim(), after);
    }
    Ok(text + template)
}
