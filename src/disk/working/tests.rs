use std::fs::{self, File};
use std::process::Command;
use std::sync::Arc;

use super::{CLUSTER, WorkingDisk};
use crate::disk::device::{BlockDevice, RawFile};
use crate::export::qcow2::{self, Backing};

/// Not a whole number of clusters.
const SIZE: u64 = 20 * CLUSTER + 1536;

fn scribble(random: &mut fastrand::Rng, image: &WorkingDisk, model: &mut [u8]) {
    for _ in 0..12 {
        let start = random.u64(..SIZE);
        let end = SIZE.min(start + random.u64(..3 * CLUSTER));
        let part = &mut model[start as usize..end as usize];
        if random.bool() {
            random.fill(part);
            image.write_at(part, start).unwrap();
        } else {
            part.fill(0);
            image.zero(start..end).unwrap();
        }
    }
}

fn content(image: &WorkingDisk) -> Vec<u8> {
    let mut bytes = vec![1; SIZE as usize];
    image.read_at(&mut bytes, 0).unwrap();
    bytes
}

fn qemu_img(dir: &tempfile::TempDir, arguments: &str) {
    let mut command = Command::new("qemu-img");
    let output = command
        .args(arguments.split(' '))
        .current_dir(dir)
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{arguments}: {output:?}"
    );
}

#[test]
fn layers_read_back_as_written_and_qemu_agrees() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let dir = tempfile::tempdir().unwrap();
        let file = File::create_new(dir.path().join("bottom.raw")).unwrap();
        file.set_len(SIZE).unwrap();
        let image = WorkingDisk::new(Arc::new(RawFile { file, size: SIZE }));
        let mut model = vec![0; SIZE as usize];
        scribble(&mut random, &image, &mut model);
        let (bottom, bottom_model) = (image.view(), model.clone());
        for _ in 0..2 {
            image.begin_layer(dir.path()).unwrap();
            scribble(&mut random, &image, &mut model);
            assert!(content(&image) == model, "seed {seed}");
        }

        let thin = File::create(dir.path().join("thin.qcow2")).unwrap();
        let backing = Backing {
            name: "bottom.raw",
            format: "raw",
        };
        qcow2::write(&thin, SIZE, image.view().layers(), &backing).unwrap();
        fs::write(dir.path().join("model.raw"), &model).unwrap();
        qemu_img(&dir, "check thin.qcow2");
        qemu_img(&dir, "compare -F raw thin.qcow2 model.raw");

        image.return_to(&bottom);
        assert!(content(&image) == bottom_model, "seed {seed}");
        assert!(image.write_at(&[1, 2], SIZE - 1).is_err());
    }
}

#[test]
fn a_huge_disk_gets_tables_of_several_clusters() {
    const HUGE: u64 = 6 << 40;
    let dir = tempfile::tempdir().unwrap();
    let file = File::create_new(dir.path().join("bottom.raw")).unwrap();
    let image = WorkingDisk::new(Arc::new(RawFile { file, size: HUGE }));
    image.begin_layer(dir.path()).unwrap();
    image.write_at(&[7; 512], HUGE - 512).unwrap();
    let thin = File::create(dir.path().join("thin.qcow2")).unwrap();
    let backing = Backing {
        name: "bottom.raw",
        format: "raw",
    };
    qcow2::write(&thin, HUGE, image.view().layers(), &backing).unwrap();
    qemu_img(&dir, "check thin.qcow2");
    let read = format!("read -P 7 {} 512", HUGE - 512);
    let mut command = Command::new("qemu-io");
    assert!(
        command
            .args(["-c", &read, "thin.qcow2"])
            .current_dir(&dir)
            .output()
            .unwrap()
            .status
            .success()
    );
}
