"""The verdict: whatever passes with Redis as the broker must pass with shardq."""

# These look for the Redis broker's own keys or channels.
READS_REDIS_KEYS = frozenset()


def compare(on_redis, on_shardq):
    """A line for each difference that is excused, and one for each problem."""
    excused, problems = [], []
    passed = [test for test, outcome in on_redis.items() if outcome.startswith("passed")]
    for test in sorted(passed):
        if (outcome := on_shardq.get(test, "not run")).startswith("passed"):
            continue
        if test.rpartition("::")[2] in READS_REDIS_KEYS:
            excused.append(f"{test} reads Redis's own keys, and is {outcome} with shardq")
        else:
            problems.append(f"{test} passed with Redis, and is {outcome} with shardq")
    # Otherwise a baseline that broke down would excuse everything.
    if len(passed) < 0.9 * len(on_redis) or not passed:
        problems.append(f"only {len(passed)} of {len(on_redis)} tests passed with Redis")
    return excused, problems
