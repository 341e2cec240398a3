use std::process::ExitCode;

use clap::Parser;
use picket_node::config::Invocation;
use picket_node::repair::rewind::Tool;
use picket_node::repair::salvage;
use picket_node::server::{self, daemon};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

// SAFETY: jemalloc declares this symbol weakly, as a pointer to a C string, for a program to define.
#[allow(unsafe_code)]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &u8 = &picket_node::ALLOCATOR_OPTIONS.to_bytes()[0];

fn main() -> ExitCode {
    match run() {
        Ok(code) => code,
        Err(error) => {
            eprintln!("picket-node: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let mut arguments = arguments()?;
    if arguments.first().is_some_and(|word| word == "log") {
        return Ok(Tool::parse_from(arguments).run().map(|()| ExitCode::SUCCESS)?);
    }
    let is_salvage = arguments.iter().any(|word| word == salvage::FLAG);
    arguments.retain(|word| word != salvage::FLAG);
    match Invocation::parse(&arguments)? {
        Invocation::Print(text) => print!("{text}"),
        Invocation::Run(config) if is_salvage => println!("{}", salvage::run(*config)?),
        Invocation::Run(config) => match daemon::detach(&config.get())? {
            Some(code) => return Ok(code),
            None => server::run(*config)?,
        },
    }
    Ok(ExitCode::SUCCESS)
}

fn arguments() -> Result<Vec<String>, String> {
    let arguments = std::env::args_os().skip(1).map(std::ffi::OsString::into_string);
    arguments.collect::<Result<_, _>>().map_err(|argument| format!("the argument {argument:?} is not UTF-8"))
}
