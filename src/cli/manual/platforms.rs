use super::{assert_section_is_current, table};
use crate::node::provider::PLATFORMS;

#[test]
fn the_stages_of_a_trial_are_listed() {
    let rows = crate::check::trial::STAGES
        .map(|stage| [format!("`{}`", stage.name), stage.summary.into()]);
    assert_section_is_current("try.md", "stages", &table(["Stage", "Reached when"], rows));
}

#[test]
fn the_providers_are_listed() {
    let rows = PLATFORMS.iter().map(|(provider, platform)| {
        let formats = platform.formats.iter().map(|format| format!("`.{format}`"));
        let needs = (platform.needs.iter())
            .map(|need| need.thing.to_string().replace("the kernel modules ", ""));
        let clocks = platform.clock.into_iter().chain(platform.time_server);
        [
            format!("`{provider}`"),
            formats.collect::<Vec<_>>().join(", "),
            needs.collect::<Vec<_>>().join("; "),
            platform.data_sources.join(", "),
            clocks.collect::<Vec<_>>().join(", or "),
            platform
                .credentials
                .as_ref()
                .map_or("", |credentials| credentials.program)
                .into(),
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
    assert_section_is_current("platforms.md", "providers", &table(heading, rows));
}
