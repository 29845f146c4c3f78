use std::collections::BTreeMap;
use std::process::Command;

use nodebake_core::report::Recorder;

use super::{Bake, Clusters, Render};
use crate::node::steps::RUNS;

const PROJECT: &str = r#"mkdir -p tree/{etc,bin}; head -c 64 /bin/sh >tree/bin/sh; touch tree/etc/fstab
echo root:x:0:0::/root:/bin/sh >tree/etc/passwd; echo root:x:0: >tree/etc/group
PATH=$PATH:/sbin:/usr/sbin mke2fs -q -t ext4 -b 4096 -d tree base.raw 16M
echo '{apiVersion: nodebake/v1, kubernetes: {version: v1.34.3}, nodes: {
  counted1: {roles: [control-plane], address: 10.0.0.1}, counted2: {}}}' >nodebake.yaml"#;

#[derive(clap::Parser)]
enum Job {
    Bake(Bake),
    Render(Render),
}

#[test]
fn a_step_runs_at_most_twice_for_a_node() {
    for words in [
        "bake --engine direct --format raw --base DIR/base.raw",
        "render",
    ] {
        let dir = tempfile::tempdir().unwrap();
        let made = Command::new("bash")
            .args(["-ec", PROJECT])
            .current_dir(&dir)
            .status();
        assert!(made.unwrap().success(), "this test needs mke2fs");
        let words =
            format!("nodebake {words} --all -f DIR/nodebake.yaml -o DIR/out --skip-tags artifacts");
        let words = words
            .split(' ')
            .map(|word| word.replace("DIR", dir.path().to_str().unwrap()));
        let job = clap::Parser::parse_from(words);
        let report = Recorder::default();
        let (Job::Bake(Bake { inputs, .. }) | Job::Render(Render { inputs, .. })) = &job;
        let clusters = Clusters::new(&[], inputs, &report);
        let outcome = match &job {
            Job::Bake(bake) => bake.run(&clusters).unwrap(),
            Job::Render(render) => render.run(&clusters).unwrap(),
        };
        clusters.finish(outcome.failed).unwrap();
        let mut counts = BTreeMap::<_, usize>::new();
        for run in RUNS
            .lock()
            .unwrap()
            .extract_if(.., |(node, _)| node.starts_with("counted"))
        {
            *counts.entry(run).or_default() += 1;
        }
        assert!(
            counts.len() > 40 && counts.values().all(|count| *count <= 2),
            "{counts:?}"
        );
    }
}
