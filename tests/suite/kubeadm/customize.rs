//! These tests check what `packages` and `run` put in the plan, and what they refuse.

use serde_json::{Value, json};

use super::{RENDER, assert_refused, project, spec};
use crate::support::Project;

const DEB: &[u8] = b"!<arch>\ndebian-binary   ";
const RPM: &[u8] = b"\xed\xab\xee\xdb\x03\x00";

fn with_files(node: Value) -> Project {
    let project = project(&spec("v1.34.3", node));
    project.write("debs/a.deb", DEB);
    project.write("debs/B.DEB", DEB);
    project.write("debs/Packages", "an index");
    project.write("c.rpm", RPM);
    project.write("page.deb", "<html>404</html>");
    project.write("empty/README", "");
    project.write("setup.sh", "true\n");
    project
}

#[test]
fn each_package_is_planned_once_and_scripts_keep_their_order() {
    let project = with_files(json!({
        "packages": ["debs", "debs/a.deb"],
        "run": [{"source": "setup.sh"}, {"content": "echo hunter2"}],
    }));
    let plan = project.ok(&["plan"]);
    assert_eq!(plan.matches("a.deb").count(), 1, "{plan}");
    assert!(plan.contains("B.DEB") && !plan.contains("debs/Packages"));
    let at = |text| plan.find(text).unwrap_or_else(|| panic!("{text}: {plan}"));
    assert!(at("setup.sh") < at("run[1]"));
    assert!(!plan.contains("hunter2"), "{plan}");
}

#[test]
fn a_package_that_cannot_be_installed_is_refused() {
    for (node, words) in [
        (json!({"packages": "gone.deb"}), "cannot read"),
        (json!({"packages": "page.deb"}), "is not a .deb or .rpm"),
        (json!({"packages": "empty"}), "holds no .deb or .rpm"),
        (
            json!({"packages": ["debs", "c.rpm"]}),
            "of the kind that the base uses",
        ),
        (json!({"packages": "debs", "osFamily": "redhat"}), "redhat"),
    ] {
        let message = with_files(node).refused(&["plan"]);
        assert!(message.contains(words), "{message}");
        assert!(message.contains("nodebake.yaml:"), "{message}");
    }
}

#[test]
fn a_script_has_one_source() {
    assert_refused(json!({"run": [{}]}), &["run[0]", "exactly one"]);
    let both = json!({"run": [{"content": "true", "source": "x"}]});
    assert_refused(both, &["exactly one"]);
    assert_refused(json!({"run": [{"source": "gone.sh"}]}), &["gone.sh"]);
}

#[test]
fn root_is_no_build_user() {
    let node = json!({"sysprep": {"user": "root"}});
    assert_refused(node, &["sysprep.user", "needs `root`"]);
}

#[test]
fn kubernetes_own_packages_take_the_place_of_its_binaries() {
    let project = with_files(json!({"packages": "debs"}));
    for name in [
        "kubelet_1.34.3-1.1",
        "kubeadm_1.34.30-1.1",
        "cri-tools_1.34.0-1.1",
    ] {
        project.write(&format!("debs/{name}_amd64.deb"), DEB);
    }
    let plan = project.run(&["plan"]);
    for (name, is_placed) in [
        ("kubelet", false),
        ("kubeadm", false),
        ("crictl", false),
        ("kubectl", true),
    ] {
        let path = format!("/usr/local/bin/{name} ");
        assert_eq!(plan.stdout.contains(&path), is_placed, "{name}: {plan}");
    }
    assert_eq!(plan.stderr.matches("warning").count(), 1, "{}", plan.stderr);
    assert!(
        plan.stderr
            .contains("kubeadm_1.34.30-1.1_amd64.deb does not seem to be version v1.34.3")
    );
    project.ok(&RENDER);
    let drop_in = project.read("out/etc/systemd/system/kubelet.service.d/10-kubeadm.conf");
    assert!(drop_in.contains("ExecStart=/usr/bin/kubelet "), "{drop_in}");
}
