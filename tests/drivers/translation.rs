//! Answers each line of JSON on standard input with one on standard output, for `tests/test_translation_oracle.py`.

use std::error::Error;
use std::io::{self, Write};

fn main() -> Result<(), Box<dyn Error>> {
    let mut output = io::stdout().lock();
    for line in io::stdin().lines() {
        writeln!(output, "{}", novasched::internals::translation::answer(&line?)?)?;
    }
    Ok(())
}
