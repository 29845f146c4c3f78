//! These tests cover `packer validate`, and what the plugin says when it is started by hand.

use std::process::Command;

use super::harness::{PLUGIN, Packer, QUICK, SPEC, step, tree};
use crate::support::Run;

const VALIDATE: &[&str] = &["validate", "."];

fn block(packer: &Packer, attributes: &str) {
    packer.template(&step("nodebake", &format!("{QUICK}\n{attributes}")));
}

#[test(needs = [Packer::NEEDS])]
fn a_bad_spec_is_reported_with_its_line_and_a_good_one_changes_nothing() {
    let packer = Packer::new("1.15");
    block(&packer, "output = \"out/node.qcow2\"");
    let before = tree(packer.root());
    packer.packer(VALIDATE).succeeds();
    assert_eq!(tree(packer.root()), before);

    packer.write("nodebake.yaml", SPEC.replace("files", "filez"));
    let said = packer.fails(VALIDATE);
    assert!(
        said.contains("nodebake.yaml:8") && said.contains("filez"),
        "{said}"
    );
    assert!(said.contains("build.pkr.hcl line 7"), "{said}");
}

#[test(needs = [Packer::NEEDS])]
fn a_bad_block_is_reported_before_anything_is_built() {
    let packer = Packer::new("1.15");
    for (attributes, expected) in [
        ("", "\"output\" is required"),
        ("output = \"a.iso\"", "the extension picks the disk format"),
        (
            "output = \"a.raw\"\ncompress = true",
            "--compress is `compress`",
        ),
        ("output = \"a.raw\"\nsize = 20", "not a disk size"),
        ("output = \"a.raw\"\nbase = \"b\"", "Unsupported argument"),
        ("output = \"a.raw\"\nrequire_state = true", "no state"),
    ] {
        block(&packer, attributes);
        let said = packer.fails(&["build", "."]);
        assert!(said.contains(expected), "{attributes}: {said}");
        assert!(!packer.path("vm").exists(), "{attributes}");
    }
}

#[test(needs = [Packer::NEEDS])]
fn values_not_yet_known_are_accepted_and_hide_no_misspelling() {
    let packer = Packer::new("1.15");
    let spec = SPEC.replace("kubernetes: {version: v1.34.3}", "");
    packer.write("nodebake.yaml", &spec);
    for attributes in [
        "output = \"a.raw\"\nspec = build.ID\nsize = build.ID",
        "output = build.ID\nset = { \"kubernetes.version\" = \"1.34.3\" }",
        "output = \"${build.ID}.raw\"\nset = { \"kubernetes.version\" = build.ID }",
    ] {
        block(&packer, attributes);
        packer.packer(VALIDATE).succeeds();
    }
    packer.write("nodebake.yaml", SPEC.replace("files", "filez"));
    assert!(packer.fails(VALIDATE).contains("nodebake.yaml:8"));
}

#[test]
fn started_by_hand_the_plugin_says_how_to_install_it() {
    let start = ["start", "post-processor", "-packer-default-plugin-name-"];
    for args in [&[][..], &start, &["start", "builder", "x"]] {
        let outcome = Command::new(PLUGIN).args(args).outcome();
        assert_eq!(outcome.code, Some(2), "{outcome}");
        assert!(
            outcome.stderr.contains("packer plugins install"),
            "{outcome}"
        );
    }
}

#[test(needs = [Packer::NEEDS])]
fn builds_that_would_write_one_output_are_refused() {
    let packer = Packer::new("1.15");
    let template = |output: &str| {
        let renamed = ["a", "b", "c", "d"].map(|name| {
            format!("source \"file.vm\" {{\nname = \"{name}\"\ntarget = \"{name}/disk\"\n}}\n")
        });
        let block = step(
            "nodebake",
            &format!("{QUICK}\noutput = \"out/{output}.raw\""),
        );
        let text = format!(
            "source \"file\" \"vm\" {{\nsource = \"base\"\n}}\nbuild {{\n{}{block}}}\n",
            renamed.concat()
        );
        packer.write("build.pkr.hcl", text);
    };
    template("{{.BuildName}}");
    let said = packer.fails(&["build", "-force", "."]);
    assert!(
        said.contains("another build of this run writes") && said.contains("${source.name}"),
        "{said}"
    );
    // Packer goes on with the one build that it could prepare.
    assert_eq!(said.matches("another build of this run").count(), 3);
    template("${source.name}");
    packer.packer(&["build", "-force", "."]).succeeds();
    assert!(
        ["a", "b", "c", "d"]
            .iter()
            .all(|name| packer.path(&format!("out/{name}.raw")).exists())
    );
}
