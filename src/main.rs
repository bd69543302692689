use tikv_jemallocator::Jemalloc;

/// glibc's allocator keeps what each thread has freed, so the controller would stay as large as its busiest moment.
/// `allocator.c` has the settings.
#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

fn main() -> std::process::ExitCode {
    ratline::cli::main()
}
