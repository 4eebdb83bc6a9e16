"""The long tests: faults, load and crowds, each against a daemon of its own."""
