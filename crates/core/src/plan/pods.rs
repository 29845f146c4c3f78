//! The static pods that a Plan holds.

/// One of nodebake's own pods. It has one container, of the same name.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct StaticPod {
    pub name: String,
    pub manifest: String,

    pub health: Option<Health>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Health {
    pub server: String,
    pub path: &'static str,
}
