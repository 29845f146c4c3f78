//! What a control demands of a file's mode or owner.

use anyhow::Result;
use nodebake_core::rootfs;

use super::files::FoundFile;
use crate::check::verify::outcome::Finding;
use crate::check::verify::survey::Survey;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FileDemand {
    /// The file's mode allows no more than this one.
    Mode(u32),
    /// The file belongs to this user, and to the group of that name.
    Owner(&'static str),
}

impl FileDemand {
    pub(super) fn finding(self, survey: &Survey, file: &FoundFile) -> Result<Option<Finding>> {
        let stat = file.stat;
        let problem = match self {
            Self::Mode(limit) => {
                // With an ACL, the group's bits are only the mask over the named readers.
                let has_acl = survey.fs.acl(&file.real)?.is_some();
                let allowed = if has_acl { limit | 0o040 } else { limit };
                let is_wider = stat.mode & !allowed != 0;
                is_wider
                    .then(|| format!("has mode {:04o}, which is more than {limit:04o}", stat.mode))
            }
            Self::Owner(user) => {
                let is_owned =
                    number_of(survey, user)?.is_some_and(|id| survey.has_owner(stat, id, id));
                (!is_owned).then(|| format!("is owned by {}:{}, not {user}", stat.uid, stat.gid))
            }
        };
        Ok(problem.map(|problem| Finding::new(file.path.display(), problem)))
    }
}

/// Returns a user's uid. An overlay has its accounts in files for systemd-sysusers.
fn number_of(survey: &Survey, user: &str) -> Result<Option<u32>> {
    if user == "root" {
        return Ok(Some(0));
    }
    let line = survey
        .fs
        .text(format!("/usr/lib/sysusers.d/nodebake-{user}.conf"))?;
    let of_overlay = line.and_then(|line| {
        line.split([' ', ':', '\n'])
            .find_map(|word| word.parse().ok())
    });
    Ok(rootfs::uid(survey.fs, user)?.or(of_overlay))
}
