//! `novasched-driver`, through which the Python tests reach single parts of novasched.

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use novasched::driver::{candidates, conf, contract, echo, fitting, rpc, translation};
use serde_json::Value;

const USAGE: &str = "usage: novasched-driver (candidates | conf | fitting | translation)
       novasched-driver (contract FILE [LEDGER] | echo URL QUEUE)
       novasched-driver (serve FILE | tap FILE | send FILE HOW METHOD ARGS SECONDS)";

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match run(&words.iter().map(String::as_str).collect::<Vec<_>>()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(words: &[&str]) -> Outcome {
    match *words {
        ["candidates"] => answer_lines(|line| Ok(candidates::answer(line)?)),
        ["conf"] => answer_lines(|line| Ok(conf::answer(serde_json::from_str(line)?))),
        ["fitting"] => answer_lines(fitting::answer),
        ["translation"] => answer_lines(|line| Ok(translation::answer(line)?)),
        ["contract", file] => contract::check_openstack(Path::new(file)).await,
        ["contract", file, ledger] => contract::check_standalone(Path::new(file), ledger.as_ref()).await,
        ["echo", url, queue] => echo::serve(url, queue).await,
        ["serve", file] => rpc::serve(Path::new(file)).await,
        ["tap", file] => rpc::tap(Path::new(file)).await,
        ["send", file, how, method, args, seconds] => {
            let timeout = Duration::try_from_secs_f64(seconds.parse()?)?;
            println!("{}", rpc::send(Path::new(file), how, method, serde_json::from_str(args)?, timeout).await?);
            Ok(())
        }
        _ => Err(USAGE.into()),
    }
}

/// Answers each line of JSON on standard input with one on standard output.
fn answer_lines(answer: impl Fn(&str) -> Outcome<Value>) -> Outcome {
    io::stdin().lines().try_for_each(|line| Ok(writeln!(io::stdout(), "{}", answer(&line?)?)?))
}
