//! The order in which the steps run.

use super::{
    Step, base, control_plane, file_downloads, kubeadm, linux, record, services, site, user_files,
    windows,
};

/// All steps, in the order in which they run.
pub fn all() -> impl Iterator<Item = &'static Step> {
    naming().chain(listing())
}

/// The steps that run before `resolve`, and name programs and images by reference.
pub(super) fn naming() -> impl Iterator<Item = &'static Step> {
    let groups = [
        linux::STEPS,
        site::STEPS,
        base::STEPS,
        control_plane::STEPS,
        kubeadm::STEPS,
        windows::STEPS,
        &[user_files::STEPS, file_downloads::STEPS],
        base::LAST_STEPS,
        &[services::STEPS],
    ];
    groups.into_iter().flatten().copied().flatten()
}

/// The steps that list files, and so run once the references have been resolved.
pub(super) fn listing() -> impl Iterator<Item = &'static Step> {
    let groups = [
        linux::LISTING_STEPS,
        site::LISTING_STEPS,
        base::LISTING_STEPS,
        windows::LISTING_STEPS,
        &[record::STEPS],
    ];
    groups.into_iter().flatten().copied().flatten()
}
