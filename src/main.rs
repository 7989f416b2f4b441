fn main() -> std::process::ExitCode {
    warmbunk::run()
}
