//! Answers each line of JSON on standard input with one on standard output. See `tests/test_candidates_oracle.py`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for line in std::io::stdin().lines() {
        println!("{}", novasched::internals::candidates::answer(&line?)?);
    }
    Ok(())
}
