"""The package's own checks and tests, and the package as a user installs it."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.scenarios.deploy.programs import program
from tests.support.paths import ROOT
from tests.support.typescript import PACKAGE, built_package, npm

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, **variables}
    ran = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.fixture(params=["node", "node-newest"])
def runtime(request):
    return program(request.param)


@pytest.fixture(scope="module")
def compiled_tests():
    """Their build checks the types strictly, and that what must not compile does not."""
    npm("run", "build:tests", cwd=built_package())
    return PACKAGE / "build/all.js"


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    """A project outside the checkout, with the packed tarball installed."""
    folder = tmp_path_factory.mktemp("application")
    npm("pack", "--ignore-scripts", "--pack-destination", folder, cwd=built_package())
    (folder / "package.json").write_text('{"type": "module"}')
    [tarball] = folder.glob("shardq-*.tgz")
    others = "zod@4", "@types/node@20", "esbuild@0"
    npm("install", "--prefer-offline", tarball, *others, cwd=folder)
    return folder


def test_the_linter_finds_nothing():
    npm("run", "lint", cwd=built_package())


def test_its_own_tests_pass(compiled_tests, runtime):
    report = run(runtime, "--test", "--test-reporter=tap", compiled_tests, cwd=PACKAGE)
    assert int(re.search(r"^# pass (\d+)", report, re.MULTILINE)[1]) > 60


def test_it_has_the_projects_version_and_its_locks_name_no_registry():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert json.loads((PACKAGE / "package.json").read_text())["version"] == version
    for folder in PACKAGE, ROOT / "examples/typescript":
        assert '"resolved": "http' not in (folder / "package-lock.json").read_text()


def test_import_and_require_give_the_same_classes(application, runtime):
    script = """
        for (const entry of ["shardq", "shardq/fetch", "shardq/testing", "shardq/v1"]) {
          import(entry).then((imported) => {
            const names = Object.keys(require(entry));
            console.log(names.length > 0 && names.every((n) => imported[n] === require(entry)[n]));
          });
        }"""
    printed = run(runtime, "--input-type=commonjs", "-e", script, cwd=application)
    assert printed.split() == ["true"] * 4


def test_the_build_for_other_runtimes_needs_only_fetch(application, cluster, api, queue):
    script = """
        const { FetchClient } = await import("./node_modules/shardq/dist/web/fetch.js");
        const [url, queue] = process.argv.slice(1);
        await new FetchClient({ url }).enqueue(queue, { edge: true }, { key: "k" });"""
    url = f"http://127.0.0.1:1,http://{cluster.routers[0].http}"
    run("node", "--input-type=module", "-e", script, url, queue, cwd=application)
    assert api.get(queue, "k").payload == b'{"edge":true}'
    built = (application / "node_modules/shardq/dist/web").rglob("*.js")
    assert not [file for file in built if re.search(r'"node:|\brequire\(', file.read_text())]


@pytest.mark.parametrize(("form", "bundle"), [("cjs", "bundle.cjs"), ("esm", "bundle.mjs")])
def test_a_bundled_worker_says_what_it_needs(application, cluster, queue, form, bundle):
    (application / "bundled.js").write_text("""
        import { Client, Worker } from "shardq";
        const [client, queue] = [new Client(), process.argv[2]];
        const worker = new Worker(client).handle(queue, () => worker.stop());
        client.enqueue(queue, 1).then(() => worker.run()).catch((it) => console.log(it.message));
    """)
    flags = ["--bundle", "--platform=node", f"--format={form}", f"--outfile={bundle}"]
    if form == "esm":
        flags += ['--banner:js=const require = (await import("module")).createRequire("/");']

    def printed(*more):
        run("node_modules/.bin/esbuild", "bundled.js", *flags, *more, cwd=application)
        return run("node", bundle, queue, cwd=application, SHARDQ_TARGET=cluster.target)

    assert "--external:shardq" in printed()
    assert "external" not in printed("--external:shardq")


def test_the_manuals_examples_compile_and_the_first_ones_run(application, cluster):
    """Each block begins with the name of its file."""
    pages = "".join((ROOT / it).read_text("utf-8") for it in ("README.md", "docs/typescript.md"))
    for block in re.findall(r"```ts\n(.*?)```", pages, re.DOTALL):
        name = re.match(r"// (\S+\.m?ts)\n", block)
        assert name, f"this example does not begin with its file's name: {block}"
        (application / name[1]).write_text(block, "utf-8")
    for name in "pg", "@types/pg":
        if not (application / "node_modules" / name).exists():
            (application / "node_modules" / name).symlink_to(PACKAGE / "node_modules" / name)
    options = {"strict": True, "module": "NodeNext", "types": ["node"], "outDir": "out"}
    (application / "tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    run(PACKAGE / "node_modules/.bin/tsc", cwd=application)

    greeting = run("node", "out/greet.mjs", cwd=application, SHARDQ_TARGET=cluster.target)
    assert greeting == "Hello, world\n"
    env = {**os.environ, "SHARDQ_TARGET": cluster.target}
    with subprocess.Popen(["node", "out/worker.js"], cwd=application, env=env) as it:
        try:
            printed = run("node", "out/producer.js", cwd=application, SHARDQ_TARGET=cluster.target)
        finally:
            it.terminate()
    assert (printed, it.returncode) == ("Sent to ada@example.com\n", 0)
