"""What is built on tasks, a folder for each feature. docs/architecture.md has the file names."""
