"""The switch that lets AdvanceClock move a broker's time."""

TEST_CLOCK_VARIABLE = "SHARDQ_TEST_CLOCK"
