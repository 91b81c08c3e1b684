"""The `attributes` command, against a server on the loopback interface."""

import json
import sys
import threading
from concurrent import futures
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import openai
import pytest
from filelock import FileLock

from lightning_tta import Task
from lightning_tta.cli import main
from lightning_tta.prompts import find_prompts, writer
from lightning_tta.prompts.bank import read_bank, shipped_bank
from lightning_tta.prompts.protocol import names_class, token_count

KEY = "sk-made-up-for-this-test"
TITLES = ["Shape", "Colour", "Texture"]
COMMAND = ["attributes", "--num_attributes=3", "--output=bank.json"]
PETS = [*COMMAND, "--classes=[cat,guinea_pig,dog]"]


def completion(content, finish_reason="stop"):
    text = content if isinstance(content, str) or content is None else json.dumps(content)
    return 200, {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}]}


def sentences_of(name):
    return [f"The {name} has its own {title.lower()}." for title in TITLES]


def described(name, **changes):
    """In another order than the attributes were asked in."""
    return {"descriptions": dict(reversed(list(zip(TITLES, sentences_of(name), strict=True)))) | changes}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        given = json.loads(body["messages"][1]["content"].splitlines()[-1])
        name = given.get("class_name")  # None in the first stage
        server.requests.append({"name": name, "given": given, "key": self.headers["Authorization"], **body})
        server.before_reply(name)
        usual = completion(described(name) if name else {"attributes": TITLES})
        status, reply = server.script[name].pop(0) if server.script.get(name) else usual
        content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """It answers well, except where `script` lists the next replies for a class."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script, server.before_reply = [], {}, lambda name: None
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def asked(server):
    names = [request["name"] for request in server.requests]
    server.requests.clear()
    return names


def assert_good_bank():
    bank = read_bank(Path("bank.json"))
    assert (bank.classnames, bank.attributes) == (["cat", "guinea_pig", "dog"], TITLES)
    assert bank.descriptions == [sentences_of(name) for name in ("cat", "guinea pig", "dog")]
    assert not Path("bank.json.partial").exists()


def test_classes_are_described_at_once_with_no_key(server, monkeypatch):
    together = threading.Barrier(3, timeout=60)
    server.before_reply = lambda name: name and together.wait()
    monkeypatch.setenv("OPENAI_BASE_URL", "not this")
    main([*PETS, f"--base_url={server.url}", "--llm=local", "--retries=0"])
    assert_good_bank()
    assert server.requests[0]["given"] == {"classes": ["cat", "guinea pig", "dog"], "count": 3}
    assert [request["model"] for request in server.requests] == ["local"] * 4
    assert read_bank(Path("bank.json")).source.startswith("Model-written by local,")


def test_a_benchmarks_classes_need_no_images():
    main([*COMMAND, "--benchmark=EuroSAT"])
    assert read_bank(Path("bank.json")).classnames == read_bank(shipped_bank("EuroSAT")).classnames


def test_namesakes_keep_their_own_sentences(server):
    names, second = ["heron", "crane", "truck", "digger", "crane"], "The crane is a tall lattice tower."
    server.script["crane"] = [completion(described("crane")), completion(described("crane", Shape=second))]
    Path("names.txt").write_text("\r\n".join(names), encoding="utf-8-sig")
    main([*COMMAND, "--classes=names.txt", "--workers=1"])
    sentences = find_prompts("bank.json", Task(names)).sentences
    assert (sentences[1][0], sentences[4][0]) == (sentences_of("crane")[0], second)
    assert server.requests[-1]["given"]["neighbours"] == ["truck", "digger"]


BAD_DESCRIPTIONS = {
    "prose": completion("Sorry, I cannot."),
    "no content": completion(None),
    "half the JSON": completion(json.dumps(described("cat"))[:-20]),
    "cut short": completion(described("cat", Shape="The cat is"), "length"),
    "too few": completion({"descriptions": {"Shape": "A cat is lithe."}}),
    "too many": completion(described("cat", Size="A cat is small.")),
    "a list": completion({"descriptions": sentences_of("cat")}),
    "not text": completion(described("cat", Shape=["cat"])),
    "half a character": completion(described("cat", Shape="A cat \ud83d.")),
    "unnamed": completion(described("cat", Shape="This category is lithe.")),
    "repeated": completion(described("cat", Shape=sentences_of("cat")[1].upper())),
    "76 tokens": completion(described("cat", Shape="cat " * 76)),
    "no choices": (200, {"choices": []}),
    "a web page": (200, "<html>Welcome</html>"),
    "rate limit": (429, {"error": {"message": "Slow down"}}),
    "server error": (500, {}),
}


@pytest.mark.parametrize("fault", BAD_DESCRIPTIONS)
def test_a_bad_reply_is_retried_and_never_kept(server, refusal, fault):
    server.script["cat"] = [BAD_DESCRIPTIONS[fault]] * 3
    refusal(*PETS, "--retries=1")
    assert not Path("bank.json").exists()
    assert asked(server).count("cat") == 2
    main([*PETS, "--retries=1"])
    assert_good_bank()


@pytest.mark.parametrize("titles", [TITLES[:2], ["Shape", "shape", "Size"], ["Shape", " ", "Size"], "abc"])
def test_bad_attributes_are_sent_back_with_the_reason(server, refusal, titles):
    server.script[None] = [completion({"attributes": titles})] * 2
    reason = refusal(*PETS, "--retries=0").partition("attributes: ")[2].partition(".")[0]
    main(PETS)
    assert reason and reason in server.requests[2]["messages"][-1]["content"]
    assert_good_bank()


def test_wrapping_around_the_json_is_ignored(server):
    longest = " ".join(["cat"] * 75)
    assert token_count(longest) == 75
    answer = json.dumps(described("cat", Shape=longest)).replace("Shape", "shape")
    server.script["cat"] = [completion(f"<think>{{hm}}</think>Here it is:\n```json\n{answer}\n```")]
    main([*PETS, "--retries=0"])
    assert read_bank(Path("bank.json")).descriptions[0][0] == longest


@pytest.mark.parametrize(
    ("name", "sentence", "expected"),
    [
        ("apple_pie", "An Apple-Pie is round.", True),
        ("box", "Boxes are square.", True),
        ("kite (bird of prey)", "A kite soars.", True),
        ("F/A-18", "The F/A-18's tails lean out.", True),
        ("猫", "这只猫很小。", True),
        ("ant", "An elephant has antlers.", False),
        ("737-200", "The 737-300 is longer.", False),
    ],
)
def test_naming_the_class(name, sentence, expected):
    assert names_class(sentence, name) == expected


def test_an_interrupted_run_asks_only_for_the_rest(server, refusal, monkeypatch):
    def interrupted(pending):
        futures.wait(pending)
        raise KeyboardInterrupt

    server.script["dog"] = [completion("")]
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(writer, "as_completed", interrupted)
        main([*PETS, "--retries=0", "--llm=first"])
    assert not Path("bank.json").exists()
    asked(server)
    assert "other classes" in refusal(*COMMAND, "--classes=[cat,dog]")
    assert "other classes" in refusal(*PETS, "--num_attributes=4")
    Path("bank.json.partial/0.json").write_text('{"format_ver')
    main([*PETS, "--llm=second"])
    assert sorted(asked(server)) == ["cat", "dog"]
    assert_good_bank()
    assert "first and second" in read_bank(Path("bank.json")).source


def test_a_hopeless_model_is_not_asked_about_every_class(server, refusal):
    names = [f"thing {number}" for number in range(200)]
    server.script = {name: [completion("No.")] for name in names}
    assert "no usable reply" in refusal(*COMMAND, f"--classes={json.dumps(names)}", "--retries=0", "--workers=1")
    assert len(asked(server)) < 100


def test_a_bank_is_never_overwritten(server, refusal):
    server.before_reply = lambda name: Path("bank.json").write_text("mine")
    assert "already exists" in refusal(*PETS)
    assert len(asked(server)) == 4
    assert "already exists" in refusal(*PETS)
    assert not asked(server) and Path("bank.json").read_text() == "mine"


def test_two_runs_cannot_share_an_output(refusal):
    with FileLock("bank.json.partial/.lock"):
        assert "Another run" in refusal(*PETS)


@pytest.mark.parametrize("status", [400, 401])
def test_the_key_goes_to_the_server_alone(server, refusal, monkeypatch, caplog, tmp_path, status):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    caplog.set_level("DEBUG")
    server.script["dog"] = [(status, {"error": {"message": f"Wrong key {KEY}"}})]
    said = [refusal(*PETS), refusal(*PETS, f"--api_key={KEY}"), refusal(*PETS, f"--base_url={server.url}?key={KEY}")]
    said += [file.read_text() for file in tmp_path.rglob("*") if file.is_file()]
    main(PETS)
    assert {request["key"] for request in server.requests} == {f"Bearer {KEY}"}
    assert KEY not in "".join([*said, caplog.text, Path("bank.json").read_text()])


def test_openais_own_endpoint_needs_a_key(refusal, monkeypatch):
    monkeypatch.setattr(openai, "OpenAI", lambda **_: pytest.fail("No client may be made."))
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert "Set OPENAI_API_KEY" in refusal(*PETS)


def test_a_server_that_hangs_up(server, refusal):
    server.finish_request = lambda *_: None
    assert "No answer from" in refusal(*PETS, "--retries=0")


def test_a_missing_client(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    assert "pip install openai" in refusal(*PETS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "either --classes or --benchmark"),
        (["--benchmark=eurosat"], "Did you mean EuroSAT?"),
        (["--classes=[cat]"], "at least two"),
        ([f"--classes=[cat,{'very ' * 60}long]"], "Shorten"),
        (["--benchmark=DTD", "--output=bank.txt"], ".json"),
        (["--benchmark=DTD", "--workers=0"], "from 1 to"),
        (["--benchmark=DTD", "--base_url=v1"], "not a plain address"),
    ],
)
def test_bad_options_are_refused_before_any_request(server, refusal, options, cause):
    assert cause in refusal(*COMMAND, *options)
    assert not server.requests
