//! Where the steps write what `nodebake-site` is to carry out.

pub(super) const SITE: &str = "/etc/nodebake";
