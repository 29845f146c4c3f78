fn main() -> std::process::ExitCode {
    nodebake::cli_main()
}
