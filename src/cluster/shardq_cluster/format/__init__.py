"""What routers and brokers both know of the stored format."""
