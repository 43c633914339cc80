"""Steps of the shard's time: corrected clocks, and the clock that tests move."""
