use super::{assert_section_is_current, table};
use crate::node::reach::table::{Reach, TABLE, Update};

fn cell(reach: Reach) -> String {
    match reach {
        Reach::TakesEffect => "Yes".into(),
        Reach::If(condition, _) => format!("Only {condition}"),
        Reach::InPart(effect) => format!("It {effect}"),
        Reach::NoEffect | Reach::NeedsStep(_) => "A warning".into(),
        Reach::OtherSystem => "A warning, unless shared".into(),
        Reach::Refused(_) => "Refused".into(),
    }
}

#[test]
fn what_each_setting_reaches_is_listed() {
    let rows = TABLE.iter().map(|row| {
        let keys: Vec<String> = row.keys.iter().map(|key| format!("`{key}`")).collect();
        let update = match row.update {
            Update::Applied => "Yes",
            Update::NewImage => "Refused",
            Update::Either => "Some changes",
        };
        [
            keys.join(", "),
            cell(row.linux),
            cell(row.windows),
            cell(row.kubeadm),
            cell(row.overlay),
            update.into(),
        ]
    });
    let heading = [
        "Settings",
        "Linux disk",
        "Windows",
        "Under kubeadm",
        "Linux overlay",
        "Update",
    ];
    assert_section_is_current("spec.md", "reach", &table(heading, rows));
}
