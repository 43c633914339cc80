"""The gRPC address."""
