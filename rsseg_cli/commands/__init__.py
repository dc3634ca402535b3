"""One thin file per verb: parse, call the library, print."""
