fn main() -> std::process::ExitCode {
    nodebake::packer_plugin_main()
}
