//! Answers NUMA and PCI cases for `tests/test_fitting_oracle.py`: a line of JSON out for each line in.

use std::error::Error;
use std::io::{self, Write};

fn main() -> Result<(), Box<dyn Error>> {
    let mut output = io::stdout().lock();
    for line in io::stdin().lines() {
        writeln!(output, "{}", novasched::internals::fitting::answer(&line?)?)?;
    }
    Ok(())
}
