//! `agtp-host reference`: writes the pages of docs/reference that are made from the code. A test fails
//! if they are out of date.

mod commands;
mod limits;
mod reasons;

use std::{fs, path::PathBuf};

use clap::Args;

use crate::stop::Stop;

#[derive(Args)]
pub(crate) struct Reference {
    /// The folder for the pages
    dir: PathBuf,
}

impl Reference {
    pub(super) fn run(self) -> Result<(), Stop> {
        let note = "<!-- Made from the code by `cargo run -- reference docs/reference`. -->";
        let pages = [
            ("commands", commands::page()),
            ("limits", limits::page()),
            ("reasons", reasons::page()),
        ];
        for (name, page) in pages {
            fs::write(self.dir.join(format!("{name}.md")), format!("{note}\n\n{page}"))?;
        }
        Ok(())
    }
}
