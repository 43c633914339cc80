"""Rate limits, lease limits, quotas and the breaker, over the whole cluster."""
