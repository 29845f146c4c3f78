//! Works out what the images of a fleet have in common, and so need be written only once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use nodebake_core::plan::{Action, Entry, FileKind, ImagePath, Phase, Plan};

/// The Plans' indices, in groups of those that have the same steps and the same host files.
pub fn groups<'a>(plans: impl Iterator<Item = &'a Plan>) -> Vec<Vec<usize>> {
    /// A node's own small files should not set it apart from the others of its role.
    const WORTH_SHARING: u64 = 1 << 20;
    let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, plan) in plans.enumerate() {
        let steps: BTreeSet<_> = plan.entries.iter().map(|entry| entry.step).collect();
        let files: BTreeSet<_> = plan
            .host_files()
            .filter(|file| file.size >= WORTH_SHARING)
            .collect();
        groups.entry((steps, files)).or_default().push(index);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort();
    groups
}

/// What can be written for all of `plans` first, and leave each image as if it were written alone.
/// The result holds no secret, and is `None` if there are no Plans.
pub fn common(plans: &[&Plan]) -> Option<Plan> {
    let first = plans.first()?;
    let indexes: Vec<_> = plans.iter().map(|plan| Index::of(plan)).collect();
    let in_all = |action: &Action| indexes.iter().all(|index| index.has(action));
    let actions = || plans.iter().flat_map(|plan| plan.actions());
    let mut common = Plan::new(first.os);
    if plans.iter().all(|plan| plan.headroom == first.headroom) {
        common.headroom.clone_from(&first.headroom);
    }
    let goes_first = |action: &&Action| action.phase() < Phase::Files;
    if !actions().filter(goes_first).all(in_all) {
        return Some(common);
    }
    let has_scripts = actions().any(|action| action.phase() == Phase::Scripts);
    let mut own_directories = BTreeSet::new();
    for action in actions() {
        if let Action::Directory { path, .. } = action
            && !own_directories.contains(path)
            && !in_all(action)
        {
            own_directories.insert(path);
        }
    }
    // Written early, such a path would give its directory the default owner and mode.
    let is_below_own = |path: &ImagePath| {
        path.ancestors()
            .any(|ancestor| own_directories.contains(&ancestor))
    };
    let can_share = |entry: &&Entry| match &entry.action {
        Action::Run { .. } | Action::Windows(_) => false,
        // Cleaning follows the scripts, which see each node's own files.
        action if has_scripts && action.phase() == Phase::Cleaning => false,
        action => !action.is_secret() && in_all(action) && !action.path().is_some_and(is_below_own),
    };
    common.entries = first.entries.iter().filter(can_share).cloned().collect();
    // The free space is then zeroed once, and not again for each node that writes its own file there.
    let shared = Index::of(&common);
    let is_replaced_later = |path: &&ImagePath| {
        !shared.by_path.contains_key(&Some(*path))
            && plans.iter().all(|plan| plan.replaces.contains(*path))
    };
    let going = first.replaces.iter().filter(is_replaced_later);
    let going = going.map(|path| Action::Delete(vec![path.clone()]));
    let going = Plan::of_actions(first.os, "sharing", going);
    common.entries.extend(going.entries);
    common.replaces.clone_from(&first.replaces);
    Some(common)
}

/// Whether the action may write something that tells of its cluster, such as a name or an address.
pub fn may_be_of_cluster(action: &Action) -> bool {
    action.file_kind() == Some(FileKind::Configuration)
        || matches!(action, Action::Link { .. } | Action::Edit { .. })
}

/// Whether any of `actions`, which are some of those of `plan`, frees what the base holds, once `written` is on the disk.
pub fn frees_data(plan: &Plan, actions: &[&Action], written: &Plan) -> bool {
    let is_gone = |path: &ImagePath| {
        written
            .actions()
            .any(|action| matches!(action, Action::Delete(paths) if paths.contains(path)))
    };
    actions.iter().any(|action| match action {
        Action::Edit { edit, .. } => edit.reverse().is_none(),
        Action::File { path, .. } | Action::Link { path, .. } => {
            plan.replaces.contains(path) && !is_gone(path)
        }
        action => action.removes(),
    })
}

/// The actions of `plan` that are not in `written`.
pub fn rest<'a>(plan: &'a Plan, written: &Plan) -> Vec<&'a Action> {
    let written = Index::of(written);
    plan.actions()
        .filter(|action| !written.has(action))
        .collect()
}

/// The actions of a Plan, quick to look up.
struct Index<'a> {
    by_path: HashMap<Option<&'a ImagePath>, Vec<&'a Action>>,
}

impl<'a> Index<'a> {
    fn of(plan: &'a Plan) -> Self {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for action in plan.actions() {
            index.entry(action.path()).or_default().push(action);
        }
        Self { by_path: index }
    }

    fn has(&self, action: &Action) -> bool {
        self.by_path
            .get(&action.path())
            .is_some_and(|at_path| at_path.contains(&action))
    }
}
