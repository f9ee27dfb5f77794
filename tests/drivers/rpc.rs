//! Runs the configuration and RPC layers for `tests/test_oslo_config.py` and `tests/test_rpc*.py`.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use novasched::internals::{conf, rpc};

const USAGE: &str = "usage: rpc (conf | serve FILE | tap FILE | send FILE HOW METHOD ARGS SECONDS)";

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

async fn run(words: &[&str]) -> Result<(), Box<dyn Error>> {
    match *words {
        ["conf"] => {
            for line in std::io::stdin().lines() {
                println!("{}", conf::answer(serde_json::from_str(&line?)?));
            }
        }
        ["serve", file] => rpc::serve(Path::new(file)).await?,
        ["tap", file] => rpc::tap(Path::new(file)).await?,
        ["send", file, how, method, args, seconds] => {
            let timeout = Duration::try_from_secs_f64(seconds.parse()?)?;
            println!("{}", rpc::send(Path::new(file), how, method, serde_json::from_str(args)?, timeout).await?);
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}
