//! The templates are embedded by folder, so a file that is added must also cause a rebuild.

fn main() {
    println!("cargo::rerun-if-changed=templates");
    println!("cargo::rerun-if-changed=windows");
}
