//! Links jemalloc's settings into the binary. In Rust, exporting a symbol would take `unsafe`.

fn main() {
    println!("cargo::rerun-if-changed=src/allocator.c");
    for object in cc::Build::new().file("src/allocator.c").compile_intermediates() {
        println!("cargo::rustc-link-arg-bins={}", object.display());
    }
}
