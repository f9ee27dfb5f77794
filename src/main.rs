fn main() -> std::process::ExitCode {
    novasched::run()
}
