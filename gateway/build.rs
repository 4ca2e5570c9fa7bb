//! `include_dir!` does not tell cargo that a file has been added to the folder.

fn main() {
    println!("cargo::rerun-if-changed=../dashboard/page");
}
