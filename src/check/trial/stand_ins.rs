//! The stand-ins that a trial gives the machines in place of their real environment. The trial proves nothing about
//! what they replace.

use std::collections::BTreeSet;

use super::TrialOptions;
use super::candidate::Candidate;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum StandIn {
    #[display("network cards with the names and MAC addresses of `network`")]
    Cards,
    #[display("each node's `address`, in place of a DHCP server that knows it")]
    Addresses,
    #[display("a direct link between nodes of different subnets, in place of a router")]
    Routers,
    #[display(
        "a rule that forwards to the first node, in place of the load balancer at `cluster.endpoint`"
    )]
    Balancer,
    #[display("blank disks for `dataDisk` and `disks`")]
    Disks,
    #[display("a NoCloud seed, in place of the platform's data for cloud-init")]
    CloudData,
    #[display("a bridge on each node, in place of a pod network")]
    PodNetwork,
}

/// The stand-ins that are known before the machines boot.
pub fn before_boot(candidates: &[Candidate], options: &TrialOptions) -> BTreeSet<StandIn> {
    let mut used = BTreeSet::new();
    for Candidate { subject, facts, .. } in candidates {
        let has_cards = !subject.cards.is_empty();
        let conditions = [
            (StandIn::Cards, has_cards),
            (
                StandIn::Addresses,
                !has_cards && !subject.addresses.is_empty(),
            ),
            (
                StandIn::Disks,
                subject.data_disk.is_some() || !subject.disks.is_empty(),
            ),
            (
                StandIn::CloudData,
                facts.has_program("cloud-init") && options.attach.is_empty(),
            ),
            (StandIn::PodNetwork, subject.pod_network.is_none()),
        ];
        for (stand_in, is_used) in conditions {
            if is_used {
                used.insert(stand_in);
            }
        }
    }
    used
}
