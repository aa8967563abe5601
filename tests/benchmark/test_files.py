import base64
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from stubs import invoke_cli, run_program

from afrisenti_tasks.benchmark import files
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.errors import AfriSentiError

TSO_FILE = "data/tso/test.tsv"


class MirrorHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        self.server.authorization = self.headers["Authorization"]
        if self.server.error_statuses:
            self.send_error(self.server.error_statuses.pop(0))
        else:
            super().do_GET()

    def copyfile(self, source, output):
        output.write(self.server.transform_content(source.read()))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(generated_data, tmp_path, monkeypatch):
    handler = partial(MirrorHandler, directory=generated_data)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requested_paths, server.error_statuses, server.transform_content = [], [], bytes
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.delenv("AFRISENTI_DATA_DIR")
        monkeypatch.setenv("AFRISENTI_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AFRISENTI_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(files, "_BACKOFF_SECONDS", 0)
        yield server
        server.shutdown()


@pytest.fixture
def checkout(generated_data, tmp_path, monkeypatch):
    shutil.copytree(generated_data, tmp_path / "checkout")
    monkeypatch.setenv("AFRISENTI_DATA_DIR", str(tmp_path / "checkout"))
    return tmp_path / "checkout"


def list_cached_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_only_required_files_are_downloaded_once(server):
    assert load_split("tso") == load_split("tso")
    assert server.requested_paths == [f"/{TSO_FILE}", "/SubtaskA/test/ts_test.tsv"]


def test_rate_limits_and_server_errors_are_retried(server):
    server.error_statuses = [429, 500, 503, 522]
    assert len(load_split("tso")) == 60
    assert server.requested_paths.count(f"/{TSO_FILE}") == 5


@pytest.mark.parametrize(("status", "request_count"), [(429, 5), (503, 5), (404, 1)])
def test_persistent_failure_names_the_status(server, tmp_path, status, request_count):
    server.error_statuses = [status] * 10
    with pytest.raises(AfriSentiError, match=f"HTTP status {status}"):
        load_split("tso")
    assert len(server.requested_paths) == request_count
    assert list_cached_files(tmp_path) == []


def test_url_credentials_are_sent_to_the_mirror(server, monkeypatch):
    monkeypatch.setenv("AFRISENTI_DATA_URL", f"http://ada:hunter2@127.0.0.1:{server.server_port}")
    load_split("tso")
    assert server.authorization == f"Basic {base64.b64encode(b'ada:hunter2').decode()}"


@pytest.mark.parametrize(
    "prefix",
    ["http://ada:hunter2@", "http://ada:hunter2@x@", "http://ada:hunter2/x@", "ada:hunter2@"],
)
def test_error_omits_the_url_password(server, monkeypatch, capfd, prefix):
    server.error_statuses = [401]
    monkeypatch.setenv("AFRISENTI_DATA_URL", f"{prefix}127.0.0.1:{server.server_port}")
    with pytest.raises(AfriSentiError, match=rf"127\.0\.0\.1:\d+/{TSO_FILE}") as error:
        load_split("tso")
    assert "hunter2" not in str(error.value) + "".join(capfd.readouterr())
    assert error.value.__context__ is None


@pytest.mark.parametrize("transform_content", [lambda content: content[:999], bytes.swapcase])
def test_truncated_or_altered_download_is_not_cached(server, tmp_path, transform_content):
    server.transform_content = transform_content
    with pytest.raises(AfriSentiError, match=rf"{TSO_FILE}.*AFRISENTI_DATA_DIR"):
        load_split("tso")
    assert list_cached_files(tmp_path) == []


def test_concurrent_downloads_succeed(server, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        assert set(map(len, pool.map(load_split, ["tso"] * 4))) == {60}
    assert len(list_cached_files(tmp_path)) == 2


def test_corrupt_cache_entry_is_downloaded_again(server, tmp_path):
    expected = load_split("tso")
    list_cached_files(tmp_path)[0].write_bytes(b"tweet\tlabel\n")
    assert load_split("tso") == expected


def test_connection_failure_prints_one_line(server):
    server.shutdown()
    server.server_close()
    result = run_program("afrisenti", "data")
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "data/amh/train.tsv" in line and "AFRISENTI_DATA_DIR" in line


def test_data_command_prepares_offline_use(server):
    output = invoke_cli("data")
    assert sorted(server.requested_paths) == sorted(f"/{name}" for name in files.load_checksums())
    assert "amh test 60 30.0% 50.0% 20.0%" in " ".join(output.split())
    server.shutdown()
    server.server_close()
    assert invoke_cli("data") == output


def test_checkout_with_crlf_is_accepted(checkout):
    expected = load_split("tso")
    (checkout / TSO_FILE).write_bytes((checkout / TSO_FILE).read_bytes().replace(b"\n", b"\r\n"))
    assert load_split("tso") == expected


def test_checkout_with_tigrinya_in_the_oromo_file_raises_an_error(checkout):
    shutil.copyfile(checkout / "data/tir/dev.tsv", checkout / "data/orm/dev.tsv")
    with pytest.raises(AfriSentiError, match=r"SHA-256 mismatch for .*orm/dev\.tsv"):
        load_split("orm", "dev")


def test_missing_local_file_is_named(checkout):
    (checkout / TSO_FILE).unlink()
    with pytest.raises(AfriSentiError, match=rf"Cannot read .*{TSO_FILE}.*AFRISENTI_DATA_DIR"):
        load_split("tso")
