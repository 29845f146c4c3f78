use super::{keep_current, table};
use crate::node::provider::PLATFORMS;

#[test]
fn the_stages_of_a_trial_are_listed() {
    let rows = crate::check::trial::STAGES.map(|it| [format!("`{}`", it.name), it.summary.into()]);
    keep_current("try.md", "stages", &table(["Stage", "Reached when"], rows));
}

#[test]
fn the_providers_are_listed() {
    let rows = PLATFORMS.iter().map(|(provider, it)| {
        let formats = Vec::from_iter(it.formats.iter().map(|it| format!("`.{it}`")));
        [
            format!("`{provider}`"),
            formats.join(", "),
            Vec::from_iter(
                it.needs
                    .iter()
                    .map(|it| it.thing.to_string().replace("the kernel modules ", "")),
            )
            .join("; "),
            it.data_sources.join(", "),
            Vec::from_iter(it.clock.into_iter().chain(it.time_server)).join(", or "),
            it.credentials.as_ref().map_or("", |it| it.program).into(),
        ]
    });
    let heading = [
        "Provider",
        "Further formats",
        "Programs and drivers",
        "Data sources",
        "Time",
        "Credential provider",
    ];
    keep_current("platforms.md", "providers", &table(heading, rows));
}
