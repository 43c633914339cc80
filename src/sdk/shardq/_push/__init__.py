"""`shardq push`: a worker that sends each task to a web server. It needs the extra `push`."""
