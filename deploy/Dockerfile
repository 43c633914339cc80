# One image for `shardq serve`, routers, brokers and the CLI. From the repository's root:
#   docker build -f deploy/Dockerfile -t shardq:0.3.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY protos protos
COPY src src
RUN python -m venv /opt/shardq \
    && /opt/shardq/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home shardq
COPY --from=build /opt/shardq /opt/shardq
# With PORT, `serve` listens on every interface. A platform may set another.
ENV PATH=/opt/shardq/bin:$PATH PORT=7471
USER 10001
# gRPC for clients, HTTP, and the link to a broker.
EXPOSE 7470 7471 7480
ENTRYPOINT ["shardq"]
CMD ["serve"]
