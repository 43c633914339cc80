"""One replica, and what it says of mistakes."""

import re
import socket
import tomllib

import psycopg
import pytest

import shardq
from shardq.protocol.addresses import split_address
from tests.router.access.certificates import Authority
from tests.scenarios.cluster.conftest import own_postgres
from tests.scenarios.cluster.test_middlemen import pooled_dsn
from tests.support.cluster import free_address, run_shardq
from tests.support.postgres import query
from tests.support.waiting import eventually

__all__ = ["own_postgres", "pooled_dsn"]

ADMIN = "a-token-for-everything"


@pytest.mark.slow
def test_it_founds_serves_and_stops(deployment):
    made = run_shardq("token", "billing", "--produce", "invoices.*")
    billing = made.stderr.rpartition("=")[2].strip()
    [replica] = deployment.start(SHARDQ_ADMIN_TOKEN=ADMIN, SHARDQ_TOKENS=made.stdout)
    with shardq.Client(replica.address, token=billing) as client:
        client.enqueue("invoices.send", key="k")
        with pytest.raises(shardq.PermissionDenied):
            client.enqueue("other")
    with shardq.Client(replica.address, token=ADMIN) as client:
        [shard] = (cluster := client.get_cluster()).shards
        assert (shard.name, shard.slots, shard.node, cluster.problems) == (
            "a",
            4096,
            replica.link,
            [],
        )
    assert replica.get("/metrics")[0] == 401
    series = [line.rpartition(" ")[0] for line in replica.get("/metrics", ADMIN)[1].splitlines()]
    series = [each for each in series if not each.startswith("#")]
    assert len(series) == len(set(series))
    assert {"shardq_broker_serving", "shardq_rpc_calls_total"} <= {
        each.partition("{")[0] for each in series
    }
    assert "<form" in replica.get("/login")[1]
    assert replica.stop() == 0
    replica.start().wait_until_ready()
    with shardq.Client(replica.address, token=billing) as client:
        assert client.get("invoices.send", "k").state == "pending"
    assert ADMIN not in replica.output()


@pytest.mark.slow
def test_a_platforms_port(deployment, postgres):
    port = str(split_address(free_address())[1])
    replica = deployment.add(PORT=port, SHARDQ_ADMIN_TOKEN=ADMIN, SHARDQ_PLAINTEXT="true")
    link = f"0.0.0.0:{split_address(replica.link)[1]}"
    replica.env |= {"SHARDQ_HTTP": "", "SHARDQ_LINK": link}
    replica.http = f"127.0.0.1:{port}"
    replica.start().wait_until_ready()
    assert query(postgres, f"SELECT address FROM shardq_{deployment.name}_a.nodes") == [
        (replica.link,)
    ]


@pytest.mark.slow
def test_replicas_share_a_certificate_that_names_none_of_their_addresses(deployment, tmp_path):
    authority = Authority(tmp_path, "ca")
    certificate, key = authority.issue("queues", "DNS:queues.example.com,DNS:localhost")
    deployment.env |= {
        "SHARDQ_SERVER_CERT": str(certificate),
        "SHARDQ_SERVER_KEY": str(key),
        "SHARDQ_HOSTS": "queues.example.com",
    }
    for replica in [deployment.add().start() for _ in range(2)]:
        target = replica.address.replace("127.0.0.1", "localhost")
        with shardq.Client(target, tls_ca=authority.certificate, timeout=60) as client:
            client.enqueue("q")
            eventually(lambda client=client: client.get_cluster().shards[0].standbys)


def complaint_of(finished):
    assert finished.returncode == 1 and "hunter2" not in finished.stdout + finished.stderr
    [line] = finished.stderr.splitlines()
    return line


@pytest.mark.slow
def test_a_wrong_dsn(deployment, postgres):
    host, port = split_address(free_address())
    nobody = f"postgresql://shardq:hunter2@{host}:{port}/shardq"
    assert re.search(
        "Cannot use Postgres: .*refused", complaint_of(deployment.run(DATABASE_URL=nobody))
    )
    absent = f"{postgres.dsn} dbname=absent"
    assert '"absent" does not exist' in complaint_of(deployment.run(DATABASE_URL=absent))


@pytest.mark.slow
def test_a_role_that_lacks_rights(deployment, postgres):
    role, schema = deployment.name, f"shardq_{deployment.name}_a"
    query(postgres, f"CREATE ROLE {role} LOGIN")
    dsn = f"{postgres.socket_dsn} user={role}"
    remedy = f"CREATE SCHEMA {schema} AUTHORIZATION {role}"
    assert remedy in complaint_of(deployment.run(DATABASE_URL=dsn))
    query(postgres, f"CREATE SCHEMA {schema}")
    assert f"may not use the schema {schema}" in complaint_of(deployment.run(DATABASE_URL=dsn))
    query(postgres, f"DROP SCHEMA {schema}; {remedy}")
    deployment.start(DATABASE_URL=dsn)


@pytest.mark.slow
def test_the_printed_file_has_no_password_of_postgres(deployment, postgres):
    def printed(dsn):
        text = deployment.run("--print-config", "--postgres", dsn).stdout
        assert "hunter2" not in text
        return tomllib.loads(text)["shards"][0]["postgres"]

    assert printed(postgres.socket_dsn) == postgres.socket_dsn
    for name in "password", "sslpassword":
        assert printed(f"{postgres.socket_dsn} {name}=hunter2") == "${SHARDQ_POSTGRES}"


@pytest.mark.slow
def test_it_stops_while_its_start_waits_for_postgres(deployment, postgres):
    assert deployment.run("--print-config").returncode == 0
    nodes = f"shardq_{deployment.name}_a.nodes"
    with psycopg.connect(postgres.dsn) as holder:
        holder.execute(f"LOCK TABLE {nodes}")
        replica = deployment.add().start()
        waiting = f"SELECT 1 FROM pg_locks WHERE relation = '{nodes}'::regclass AND NOT granted"
        eventually(lambda: query(postgres, waiting), 60)
        assert replica.stop() == 0


@pytest.mark.slow
def test_it_says_when_the_others_cannot_find_it(deployment, postgres):
    [replica] = deployment.start()
    query(postgres, f"ALTER TABLE shardq_{deployment.name}_a.nodes RENAME TO elsewhere")
    eventually(lambda: "Cannot keep the list of replicas" in replica.output(), 30)


@pytest.mark.slow
def test_a_pooler(deployment, pooled_dsn):
    assert "through a connection pooler" in complaint_of(deployment.run(DATABASE_URL=pooled_dsn))


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["SHARDQ_LISTEN", "SHARDQ_HTTP", "SHARDQ_LINK"])
def test_a_taken_port(deployment, postgres, variable):
    with socket.create_server(split_address(address := free_address())):
        complaint = complaint_of(deployment.run(**{variable: address}))
    assert complaint == f"Error: Cannot listen on {address}: Address already in use."
    assert not query(postgres, f"SELECT 1 FROM pg_namespace WHERE nspname ~ '{deployment.name}'")
