"""What every server process does: its loop, its logs and its sockets."""
