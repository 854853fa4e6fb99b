"""A made-up secret is planted in each way, and looked for in every form of every result."""

import http.server
import io
import json
import pickle
import random
import shlex
import string
import subprocess
import threading
import traceback

import pytest
import webdataset as wds
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.base import progress
from dsexplore.base.errors import one_line, safe_cause
from dsexplore.base.secrets import has_secret, redact, redact_sources
from tests.support import codes, linux_only, slow, write_tar

SECRET = "Zq7madeUP9x"
URL = "https://host.invalid/d/a.tar"
COMMANDS = [
    f"curl -H 'Authorization: Bearer {SECRET}' {URL}",
    f"curl -s -H 'PRIVATE-TOKEN: {SECRET}' -H 'Accept: */*' {URL}",
    f'curl -sLH "api-key: {SECRET}" {URL}',
    f"curl -H'Unheard-Of:{SECRET}' {URL}",
    f"curl -H Unheard-Of:{SECRET} {URL}",
    f"curl -H Unheard-Of:\\ one\\ {SECRET} {URL}",
    f"curl -H 'Unheard-Of: one '\"{SECRET}\" {URL}",
    f'curl -H "Unheard-Of: Digest a=\\"one\\", b=\\"{SECRET}\\"" {URL}',
    f"curl -H 'Unheard-Of: one. Two {SECRET}' {URL}",
    f"curl \\\n  -H 'Unheard-Of: {SECRET}' \\\n  {URL}",
    f"wget -qO- --header='Unheard-Of: {SECRET}' {URL}",
    f"http {URL} Unheard-Of:{SECRET}",
    f"http {URL} 'Unheard-Of: {SECRET}'",
    f"curl -u me:{SECRET} {URL}",
    f"curl -ume:{SECRET} {URL}",
    f"curl -b 'a=b; session={SECRET}' {URL}",
    f"curl -G -d code={SECRET} {URL}",
    f"""curl -d '{{"code": "{SECRET}"}}' {URL}""",
    f"curl '{URL}?a=b&c={SECRET}'",
    f"curl {URL}?a=b\\&c={SECRET}",
    f"AZURE_STORAGE_KEY={SECRET} az storage blob download --name a.tar",
    f"a=1 unheard_of='one {SECRET}' fetch a.tar",
    f" env UNHEARD=/{SECRET}/+== fetch a.tar",
    f"export unheard={SECRET}; fetch a.tar",
    f"cd /data\nunheard={SECRET} fetch a.tar",
    f"unheard=$(echo {SECRET}) fetch a.tar",
    f"""sh -c "unheard={SECRET} fetch --code {SECRET} a.tar" """,
    f"docker run -e unheard={SECRET} image fetch a.tar",
    f"fetch --unheard={SECRET} a.tar",
    f"fetch --quiet --unheard '{SECRET}' a.tar",
    f"sshpass -p {SECRET} ssh host cat a.tar",
    f"rclone cat :s3,unheard={SECRET}:bucket/a.tar",
]
URLS = [
    f"{URL}?unheard={SECRET}",
    f"{URL}?{SECRET}",
    f"{URL}#unheard={SECRET}",
    f"{URL}?name*=UTF-8''a.tar&sig={SECRET}%3D",
    f"{URL}?mail=a@b.c&sig={SECRET}",
    f"s3://bucket/a.tar?unheard={SECRET}",
    f"zip://a.csv::{URL}?sig={SECRET}",
    f"ftp://me:{SECRET}@host.invalid/a.tar",
    f"ftp://me:a@{SECRET}@host.invalid/a.tar",
    f"s3://me:a/{SECRET}@bucket/a.tar",
    f"https://{SECRET}@host.invalid/a.tar",
]


@pytest.mark.parametrize("source", [*(f"pipe:{command}" for command in COMMANDS), *URLS])
def test_a_source_in_any_text(source):
    assert has_secret(source)
    quoted = [repr(source), repr([1, {"__url__": source}]), json.dumps({"url": source}), f"'{source}' failed."]
    plain = [f"Cannot read {source} now."] if "\n" not in source and source[5] != " " else []
    for text in (source, *quoted, *plain):
        for hide in (redact, redact_sources):
            assert SECRET not in hide(text)
            assert hide(hide(text)) == hide(text)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_as_libraries_quote_it(command):
    errors = [
        subprocess.CalledProcessError(22, command),
        OSError(f"{((command,), {'shell': True})}: exit 22 (read)"),  # webdataset's Pipe
    ]
    if "$(" not in command:
        errors.append(subprocess.CalledProcessError(22, shlex.split(command)))
    for error in errors:
        assert SECRET not in one_line(error)


@pytest.mark.parametrize(
    "message",
    [
        f"Max retries exceeded with url: /d/a.tar?a=b&unheard={SECRET} (Caused by a timeout)",
        f"403, headers=<CIMultiDictProxy('Host': 'h', 'Unheard-Of': '{SECRET}')>",
        f'Your line: `get(url, headers={{"Unheard-Of": "{SECRET}"}})`',
        f"refused: {{'params': [('unheard', '{SECRET}')]}}",
        f"UNHEARD_OF={SECRET} is not valid",
        f"refused PRIVATE-TOKEN: {SECRET}",
        f"refused Authorization: Bearer {SECRET}",
        f"Your line: `login(token='{SECRET}')`",
        f"{'x' * 270} ftp://me:{SECRET}{'y' * 40}@host.invalid",
    ],
)
def test_a_message_of_a_library(message):
    assert SECRET[:6] not in one_line(OSError(message))


def test_no_name_is_needed():
    chance = random.Random(0)
    shapes = ["pipe:curl -H '{}: {}' x", "pipe:{}={} cat x", "pipe:get --{}={} x", URL + "?{}={}"]
    for _ in range(500):
        name = "".join(chance.choices(string.ascii_letters, k=chance.randint(1, 12)))
        value = "".join(chance.choices(string.ascii_letters + string.digits + "+/_-", k=24))
        assert value[4:-4] not in redact_sources(chance.choice(shapes).format(name, value))


@pytest.mark.parametrize(
    "text",
    [
        "Pass num_workers=4, or start Python with OMP_NUM_THREADS=1.",
        "tokenizer.pad_token = tokenizer.eos_token, or pad_token='<pad>' and max_tokens=512",
        "A smoking pipe: colour=brown. Is a=b? Write to me@host.invalid.",
        "The class x-ray: 30 rows, and https://host.invalid/page#top?",
        "data/year=2020/LABEL=cat/a.parquet has key='rows'",
        "s3://bucket/split=train/shard-?.tar and hf://datasets/owner/name@main/a.tar",
        "pipe:s3cmd -q -c ~/.s3cfg get s3://bucket/year=2020/{0..3}.tar -",
        "pipe:aws --profile prod s3 cp s3://bucket/a.tar - | gzip -dc",
        "pipe:curl -s -L -f --retry 3 https://host.invalid:8080/a.tar",
        "pipe:dd if=a.tar | head -c 50000",
        "pipe:rclone cat remote:bucket/a.tar",
        "pipe:cat a.csv is not UTF-8. Pass encoding='latin-1'.",
        "dx.check('pipe:cat a.tar', deep=True)",
    ],
)
def test_what_holds_no_secret_stays(text):
    assert redact(text) == redact_sources(text) == text


def test_every_private_option_is_hidden():
    options = {"headers": {"Unheard-Of": f"Scheme {SECRET}"}, "auth": ("me", "letmein"), "profile": "training"}
    assert redact(f"{SECRET} and letmein are refused for training", options) == "… and … are refused for training"


def forms(thing):
    """All that a notebook can show or save of a result or a widget."""
    texts = [repr(thing), str(thing), thing._repr_html_()]
    if hasattr(thing, "get_state"):
        state = {name: getattr(thing, name) for name in thing.keys}
        return "\n".join([*texts, repr(state), repr(thing.get_state()), repr(thing._repr_mimebundle_())])
    texts += [json.dumps(thing.to_dict()), repr(thing.findings), forms(dx.explore(thing))]
    return "\n".join([*texts, thing.to_code() if hasattr(thing, "to_code") else ""])


@pytest.fixture
def shard(tmp_path):
    return write_tar(tmp_path / "a.tar", {f"{key}.txt": b"E=mc2 and a=b" for key in range(12)})


@linux_only
@pytest.mark.parametrize("planted", ["unheard={} ", "true -H 'Unheard-Of: {}'; ", f"true '{URL}?a={{}}'; "])
@slow
def test_a_command_in_results_and_widgets(shard, planted):
    source = f"pipe:{planted.format(SECRET)}cat {shard}"
    samples = wds.WebDataset(source, shardshuffle=False)
    for target in (source, iter(samples), DataLoader(samples, batch_size=4), DataLoader(samples, 4, collate_fn=list)):
        widget = dx.explore(target)
        if hasattr(widget, "inspect"):
            widget.inspect(0)
            widget.summarise()
        assert SECRET not in forms(widget) and "E=mc2 and a=b" in forms(widget)
    for report in (dx.check(source), dx.check(source.replace("cat", "head -c 1100"))):
        assert SECRET not in forms(report)


class Refused:
    def __len__(self):
        return 8

    def __getitem__(self, row):
        if row == 5:
            raise OSError(f"403 for {URL}?X-Amz-Signature={SECRET}, with headers={{'Unheard-Of': '{SECRET}'}}")
        return {"row": row}


@pytest.mark.parametrize(
    "call",
    [
        lambda: dx.explore(Refused()),
        lambda: dx.check(Refused(), deep=True),
        lambda: dx.profile_loader(DataLoader(Refused(), batch_size=2)),
        lambda: dx.check(DataLoader(Refused(), batch_size=2), seconds=30),
    ],
)
@slow
def test_the_exception_of_a_sample(call):
    shown = forms(call())
    assert SECRET not in shown and f"403 for {URL}" in shown


@linux_only
@pytest.mark.parametrize("command", [f"code={SECRET}; echo bad $code", "echo bad $MADE_UP"])
def test_a_command_that_repeats_its_secret(command, monkeypatch):
    monkeypatch.setenv("MADE_UP", SECRET)
    with pytest.raises(dx.StorageError, match="status 3: bad …") as caught:
        dx.open(f"pipe:{command} >&2; exit 3")
    assert SECRET.encode() not in pickle.dumps(caught.value)


@linux_only
def test_commands_that_differ_only_in_what_is_hidden_stay_apart(shard):
    shard.with_name("b.tar").write_bytes(shard.read_bytes()[:1100])
    for names in ("a,b", "b,a"):
        assert codes(dx.check(f"pipe:name={{{names}}}; cat {shard.parent}/$name.tar")) == ["truncated"]
        commands = [f"pipe:name={name}; cat {shard.parent}/$name.tar" for name in names.split(",")]
        assert codes(dx.check(commands)) == ["truncated"]


def test_urls_that_differ_only_in_their_query_stay_apart(shard):
    whole = shard.read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.body = whole[:1100] if self.path.endswith("cut") else whole
            self.send_response(200)
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/a.tar?id={name}" for name in (f"{SECRET}cut", SECRET)]
        reports = [dx.check(urls), dx.check(urls[::-1])]
        server.shutdown()
    assert [codes(report) for report in reports] == [["truncated"]] * 2 and SECRET not in forms(reports[0])


def test_frames_and_tracebacks():
    data = dx.open([{"url": f"{URL}?a={SECRET}"}] * 3)
    assert URL in data.head().to_csv() and SECRET not in data.head().to_csv() + data.summary().to_csv()
    assert SECRET not in forms(dx.profile_loader(DataLoader(Refused(), batch_size=8)))
    for call in (lambda: dx.open(Refused())[5], lambda: dx.explore(DataLoader(Refused(), batch_size=8))):
        with pytest.raises(dx.DsexploreError) as caught:
            call()
        assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_cause_with_a_secret_is_not_chained():
    for text, is_kept in ((f"{URL}?a={SECRET}", False), (URL, True)):
        wrapper = RuntimeError("wrapped")
        wrapper.__cause__ = OSError(text)
        with pytest.raises(dx.OptionError) as caught:
            raise dx.OptionError(f"{text} cannot be read.") from safe_cause(wrapper)
        printed = "".join(traceback.format_exception(caught.value))
        assert SECRET not in printed and ("wrapped" in printed) == is_kept


def test_the_messages_of_a_widget(shard, monkeypatch):
    browser, sent = dx.explore(shard), []
    monkeypatch.setattr(browser, "_send", lambda message, buffers: sent.append(message))
    browser._serve(lambda: ({"from": f"{URL}?a={SECRET}"}, []), {"id": 1})
    browser._serve(lambda: Refused()[5], {"id": 2})
    assert SECRET not in repr(sent) and repr(sent).count(URL) == 2


def test_a_progress_bar():
    with progress.progress(f"Reading {URL}?a={SECRET}", 3, "row", file=Terminal()) as bar:
        bar.set_postfix_str(f"num_workers=4, url='{URL}?a={SECRET}'")
        assert SECRET not in str(bar) and "num_workers=4" in str(bar)


class Terminal(io.StringIO):
    def isatty(self):
        return True
