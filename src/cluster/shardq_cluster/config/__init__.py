"""The cluster's file."""
