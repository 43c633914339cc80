"""What every call passes through, over gRPC or HTTP: access, load and shutdown."""
