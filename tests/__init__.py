import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

# Container images often set this. Each of the hundreds of processes that tests start would then
# compile every module again, which more than doubles its cost.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Starting Postgres as another user forks, and gRPC's fork handlers can crash that child. gRPC
# reads the setting on its first use, so the programs that tests start keep the default.
# Between calls, older versions advance a handshake only at each backup poll. At the default of
# 5 s, a client that began before its router may never finish TLS in time.
with patch.dict(
    os.environ, GRPC_ENABLE_FORK_SUPPORT="0", GRPC_CLIENT_CHANNEL_BACKUP_POLL_INTERVAL_MS="100"
):
    import grpc

    grpc.server(ThreadPoolExecutor())

# Tests start hundreds of processes, and each would otherwise compile every import anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
