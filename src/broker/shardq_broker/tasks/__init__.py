"""The life of a task, a folder for each stage. docs/architecture.md has the file names."""
