//! One `io-threads` against two, and how much of a command's time only one thread at a time can spend.

use std::io;
use std::path::Path;

use picket_tests::Program;

use crate::load::Load;
use crate::rows::{Row, print_heading};
use crate::subject::Subject;

pub async fn run(rows: Vec<Row>) -> io::Result<()> {
    let has_third_core = Path::new("/sys/devices/system/cpu/cpu2").exists();
    let two_cores = if has_third_core { "0,2" } else { "0,1" };
    print_heading(&[
        "Thousands a second",
        "Depth",
        "1 thread",
        "2 threads",
        "CPU, ns a command",
        "Of that, under the lock",
        "Estimated ceiling",
    ]);
    for row in rows {
        let start = |(threads, cores)| {
            Subject::start_on(cores, Program::Node, &format!("io-threads {threads}, {}", row.text(4)))
        };
        let subjects = [(1, "0"), (2, two_cores)].map(start);
        let load = Load::round(50, row.number(1));
        for subject in &subjects {
            subject.fill(row.text(2)).await?;
        }
        let [one, two] = load.compare(&subjects, row.text(3)).await?;
        let [total, locked] =
            seconds_a_command(&subjects[0], Load { time: 4 * load.time, ..load }, row.text(3)).await?;
        let name = row.name();
        let nanos = total * 1e9;
        let share = 100.0 * locked / total;
        let ceiling = 1e-3 / locked;
        println!("| {name} | {} | {one:.0} | {two:.0} | {nanos:.0} | {share:.0}% | {ceiling:.0} |", load.depth);
    }
    println!("\nThe ceiling is the rate at which the lock would never be free. Passing it between cores lowers that.");
    if !has_third_core {
        println!("This machine has two cores, so the second thread shared its core with the load.");
    }
    Ok(())
}

/// Of the whole process's CPU time, and under the engine's lock.
async fn seconds_a_command(subject: &Subject, load: Load, command: &str) -> io::Result<[f64; 2]> {
    subject.server().client().call::<()>(("CONFIG", "SET", "latency-monitor-threshold", 1000));
    let fields = ["total_commands_processed", "used_cpu_user", "used_cpu_sys", "engine_busy_usec"];
    let before = fields.map(|field| subject.figure(field));
    load.run(subject, command).await?;
    let [commands, user, system, locked] = std::array::from_fn(|at| subject.figure(fields[at]) - before[at]);
    Ok([(user + system) / commands, locked / 1e6 / commands])
}
