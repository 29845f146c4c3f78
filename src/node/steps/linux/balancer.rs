//! The nginx on each worker that spreads its API connections over the control-plane nodes.

use anyhow::Result;
use nodebake_core::plan::Effect;
use serde_json::json;

use crate::node::steps::gate::conditions;
use crate::node::steps::kubernetes::{Args, Pod};
use crate::node::steps::when::{LINUX, STATIC};
use crate::node::steps::{Builder, Context, Gate, Step};

const POD: &str = "nginx-proxy";

conditions! {
    LOCAL_BALANCER: "a worker with no `cluster.endpoint` or `cluster.vip`", |node| node.has_local_balancer();
}

pub const STEPS: &[Step] = &[Step {
    name: "nginx-proxy",
    summary: "`nginx.conf` and `nginx-proxy.yml`: the local API balancer",
    tags: &["nginx"],
    gate: Gate::when(&[LINUX, STATIC, LOCAL_BALANCER]),
    run: nginx,
}];

fn nginx(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_pod(POD));
    let node = cx.node;
    let dir = &node.layout.nginx;
    let values = json!({"listen": node.api_endpoint()?, "api_servers": node.cluster.api_servers().collect::<Vec<_>>()});
    out.directory(dir, 0o700)?;
    out.file(
        format!("{dir}/nginx.conf"),
        0o644,
        cx.render("nginx.conf", values)?,
    )?;
    Pod::new(POD, &node.images.nginx, "nginx", &Args::default())
        .requests("25m", "32Mi")
        .volume(dir, "/etc/nginx", "Directory", false)
        .write(cx, out, "nginx-proxy.yml")
}
