"""One module for each kind of work. A row is an async function from a `Bench` to its `Line`s."""
