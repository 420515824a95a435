//! Programs that must not compile, and what the compiler must say about them.
//!
//! Each file in `cases` holds the expected text in lines that start with `//~`. Only that text is
//! compared, as the rest of a diagnostic changes from one compiler to the next.

use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
#[ignore = "needs a build of its own; run tests/run"]
fn a_misuse_gets_a_compile_error_that_names_the_fix() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let package = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse");
    let manifest = format!(
        "package = {{ name = 'misuse', edition = '2024' }}\n[workspace]\n[dependencies]\n\
         tower-weir = {{ path = {:?}, default-features = false, features = ['http'] }}\n\
         axum = {{ version = '0.8', default-features = false }}\n\
         http = '1'\ntower = {{ version = '0.5', features = ['util'] }}\n",
        root.join("crates/tower-weir"),
    );
    fs::create_dir_all(package.join("src")).unwrap();
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::copy(root.join("Cargo.lock"), package.join("Cargo.lock")).unwrap();

    for case in fs::read_dir(root.join("tests/misuse/cases")).unwrap() {
        let source = fs::read_to_string(case.unwrap().path()).unwrap();
        fs::write(package.join("src/lib.rs"), &source).unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["check", "--offline", "--color=never", "--target-dir=target"]);
        let output = cargo.current_dir(&package).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        println!("{said}");
        assert!(!output.status.success());
        for expected in source.lines().filter_map(|line| line.strip_prefix("//~ ")) {
            assert!(said.contains(expected), "the compiler did not say {expected:?}");
        }
    }
}
