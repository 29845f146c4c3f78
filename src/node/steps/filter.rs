//! `--tags` and `--skip-tags`.

use anyhow::Result;
use nodebake_core::error::{did_you_mean, refuse};
use nodebake_core::plan::Coverage;

use super::Step;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Steps")]
pub struct TagFilter {
    /// Run only the steps with one of these tags or names
    #[arg(long, value_name = "TAG", value_delimiter = ',')]
    pub tags: Vec<String>,

    /// Leave out the steps with one of these tags or names; skip `artifacts` to write only the configuration
    #[arg(long, value_name = "TAG", value_delimiter = ',')]
    pub skip_tags: Vec<String>,
}

impl Step {
    fn all_tags(&self) -> impl Iterator<Item = &'static str> {
        self.tags.iter().copied().chain([self.name])
    }
}

impl TagFilter {
    pub fn check(&self) -> Result<()> {
        let known = || super::all().flat_map(Step::all_tags);
        for tag in self.tags.iter().chain(&self.skip_tags) {
            if !known().any(|known| known == tag) {
                refuse!(
                    "no step has the tag `{tag}` (`nodebake plan` lists them){}",
                    did_you_mean(tag, known())
                );
            }
        }
        Ok(())
    }

    pub fn coverage(&self) -> Coverage {
        let names = |are_left_out: bool| {
            let steps = super::all().filter(|step| self.exclusion(step).is_some() == are_left_out);
            steps.map(|step| step.name.to_owned()).collect()
        };
        match (&self.tags[..], &self.skip_tags[..]) {
            ([], []) => Coverage::All,
            ([], _) => Coverage::AllBut(names(true)),
            _ => Coverage::Only(names(false)),
        }
    }

    /// Why the step is left out, if it is.
    pub fn exclusion(&self, step: &Step) -> Option<String> {
        let has = |tag: &&String| step.all_tags().any(|own| own == *tag);
        if let Some(tag) = self.skip_tags.iter().find(has) {
            return Some(format!("left out by --skip-tags {tag}"));
        }
        let is_chosen = self.tags.is_empty() || self.tags.iter().any(|tag| has(&tag));
        (!is_chosen && !step.tags.contains(&super::ALWAYS)).then(|| "not among --tags".into())
    }
}
