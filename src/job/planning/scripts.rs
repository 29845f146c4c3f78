//! What a bake must know of the nodes' scripts before it opens a base.

use anyhow::Result;
use nodebake_core::error::{Faults, bad_input};
use nodebake_core::plan::Script;

use super::loaded::Loaded;

impl Loaded<'_> {
    /// The scripts of all the nodes, unless the tags leave them out.
    pub fn scripts(&self) -> impl Iterator<Item = &Script> {
        let are_run = self.project.planner.coverage().covers("run");
        let user_files = self.user_files.iter().filter(move |_| are_run);
        user_files.flat_map(|files| files.scripts.iter().map(|(_, script)| script))
    }

    /// Refuses each script that asks for the network.
    pub fn check_scripts_work_offline(&self) -> Result<()> {
        let mut faults = Faults::default();
        for script in self.scripts().filter(|script| script.has_network) {
            faults.add(&bad_input!(
                "{}: this has `network: true`, and nodebake is offline; bake without --offline, --bundle and NODEBAKE_OFFLINE, or give the script its downloads through `with`",
                script.place
            ));
        }
        faults.check()
    }
}
