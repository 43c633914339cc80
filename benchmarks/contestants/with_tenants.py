"""As with_stubs, but the tasks go round BENCH_TENANTS tenants."""

import os
from itertools import cycle

from benchmarks.contestants.protocol import QUEUE, main, random_key
from benchmarks.contestants.with_stubs import WithStubs

TENANTS = cycle([f"customer-{number}" for number in range(int(os.environ["BENCH_TENANTS"]))])


class WithTenants(WithStubs):
    def add_tasks(self, add, bodies):
        for body in bodies:
            add(queue=QUEUE, key=random_key(), payload=body, tenant=next(TENANTS))


if __name__ == "__main__":
    main(WithTenants())
