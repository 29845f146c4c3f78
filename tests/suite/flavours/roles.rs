//! These tests run the real `ansible-playbook` in a bake, on a base that has Python and no sudo.

use std::process::Command;
use std::time::Instant;

use serde_json::json;

use super::{spec, write_public};
use crate::bake::sh;
use crate::bake::small::Ext4;
use crate::boot::container::Container;
use crate::boot::roots::{self, addressed};
use crate::boot::site::TestNetwork;
use crate::cli::assert_has;
use crate::support::Need::{self, All, FullRun, Lab, Tool};
use crate::support::{Project, Run, lab, rehearsal};

const NEEDS: Need = All(&[
    Lab("base"),
    Tool("guestfish"),
    Tool("ansible-playbook"),
    FullRun(&[Lab("roles")]),
]);

/// The first play must not run, and the second must run in the image although it says `local`.
const PLAYBOOK: &str = "
- hosts: localhost
  gather_facts: false
  tasks: [{fail: {msg: this play ran on the host}}]
- hosts: workers
  connection: local
  pre_tasks: [{assert: {that: [ansible_is_chroot, ansible_hostname == 'w1']}}]
- hosts: workers
  become: true
  gather_facts: false
  roles: [greeter]
";

const TASKS: &str = r#"
- user: {name: greeter, system: true, shell: /usr/sbin/nologin, home: /var/lib/greeter}
- copy: {src: greeter.sh, dest: /usr/local/bin/greeter, mode: "0755"}
- template: {src: greeter.service.j2, dest: /etc/systemd/system/greeter.service, mode: "0644"}
  notify: Restart the greeter
- lineinfile: {path: /etc/motd, line: "{{ greeting }}"}
- systemd: {name: greeter, enabled: true, state: started, daemon_reload: true}
- shell: id -un >/var/lib/greeter/made-by; cat "{{ nodebake_with }}/given" >>/var/lib/greeter/made-by
  become_user: greeter
  async: 600
  poll: 2
- fetch: {src: /var/lib/greeter/made-by, dest: "{{ playbook_dir }}/fetched", flat: true}
  become: false
"#;

const HANDLERS: &str = "
- name: Restart the greeter
  service: {name: greeter, state: restarted}
";

const UNIT: &str = "[Service]
User=greeter
RuntimeDirectory=greeter
Environment='WORDS={{ greeting }} {{ site }} {{ ansible_distribution }} {{ nodebake_kubernetes_version }} {{ ansible_kernel }}'
ExecStart=/usr/local/bin/greeter

[Install]
WantedBy=multi-user.target
";

const GREETER: &str =
    "#!/bin/sh\necho \"$(id -un) $WORDS\" >/run/greeter/said\nexec sleep infinity\n";

/// Returns a bake of one node on the base with Python.
fn bake(project: &Project, node: &str) -> Command {
    let mut command = project.command(&["bake", "--node", node, "-o", "out.raw", "--base"]);
    command.arg(rehearsal::slow_base("roles/base.raw"));
    command
}

fn greeter_project() -> Project {
    let mut worker = addressed("worker", "10.77.0.21");
    worker["files"] = json!([{"path": "/etc/motd", "content": "baked\n"}]);
    worker["run"] = json!([{
        "ansible": {
            "playbook": "site.yml",
            "rolesPath": "our-roles",
            "groups": "workers",
            "vars": {"greeting": "hello"},
        },
        "with": "given",
    }]);
    let nodes = json!({"cp1": addressed("control-plane", "10.77.0.11"), "w1": worker});
    let project = roots::project("1.34", nodes);
    write_public(
        &project,
        &[
            ("site.yml", PLAYBOOK),
            ("given", "given\n"),
            ("group_vars/workers.yml", "site: edge"),
            ("our-roles/greeter/defaults/main.yml", "greeting: unset"),
            ("our-roles/greeter/tasks/main.yml", TASKS),
            ("our-roles/greeter/handlers/main.yml", HANDLERS),
            ("our-roles/greeter/templates/greeter.service.j2", UNIT),
            ("our-roles/greeter/files/greeter.sh", GREETER),
        ],
    );
    project
}

#[test(tier = Release, needs = [NEEDS, roots::NEEDS])]
fn a_role_runs_in_a_bake_and_the_booted_node_runs_its_service() {
    let project = greeter_project();
    let started = Instant::now();
    let baked = bake(&project, "w1").arg("--verbose").outcome();
    assert_eq!(baked.code, Some(0), "{baked}");
    eprintln!("{}baked after {:.0?}", baked.stderr, started.elapsed());
    assert_has(
        &baked.stderr,
        &[
            "RUNNING HANDLER [greeter : Restart",
            "Ansible skipped plays",
        ],
    );
    assert_eq!(project.read("fetched"), "greeter\ngiven\n");
    let image = Ext4::open(&project, "out.raw", 1);
    assert_eq!(image.text("/etc/motd"), "baked\nhello\n");

    project.ok(&["verify", "--strict", "--node", "w1", "out.raw"]);
    eprintln!("verified after {:.0?}", started.elapsed());

    let network = TestNetwork::create();
    let node = Container::boot(&network, "w1", project.path("out.raw"), None);
    let wait =
        "until test -s /run/greeter/said && systemctl -q is-active greeter; do sleep 1; done";
    let said = node.shell(&format!(
        "timeout 300 sh -c '{wait}' && cat /run/greeter/said"
    ));
    eprintln!("the service ran after {:.0?}", started.elapsed());
    let kernel = node.shell("ls /lib/modules").stdout;
    let version = lab::version("1.34");
    assert_eq!(
        said.stdout,
        format!("greeter hello edge Debian {version} {kernel}"),
        "{said}"
    );
    let left = node.shell("find / -xdev -iname '*ansible*' -o -name '*.pyc' -newer /etc/motd");
    assert_eq!((left.code, left.stdout.as_str()), (Some(0), ""));
}

#[test(tier = Release, needs = [NEEDS])]
fn a_failing_task_or_an_idle_playbook_is_an_error_and_nothing_is_published() {
    let failing = "- hosts: all\n  gather_facts: false\n  tasks:\n    - raw: echo the cause {{ api_token }}; exit 3\n";
    let idle = "- {hosts: others, tasks: [{ping: {}}]}";
    for (playbook, code, words) in [
        (failing, 1, ["site.yml failed", "site.yml:4", "the cause"]),
        (idle, 2, ["ran no task", "`hosts: all`", "no hosts matched"]),
    ] {
        let ansible = json!({"playbook": "site.yml", "vars": {"api_token": "hunter2-token"}});
        let project = Project::new(&spec(json!({"run": [{"ansible": ansible}]})));
        write_public(&project, &[("site.yml", playbook)]);
        rehearsal::part(|| {
            let failed = bake(&project, "pool")
                .arg("--skip-tags=artifacts")
                .outcome();
            assert_eq!(failed.code, Some(code), "{failed}");
            assert_has(&failed.stderr, &["nodebake.yaml:", "nodes.pool.run[0]"]);
            assert_has(&failed.stderr, &words);
            assert!(!failed.stderr.contains("hunter2"), "{failed}");
            assert_eq!(sh(&project, "find . -name '*out.raw*'"), "");
        });
    }
}
