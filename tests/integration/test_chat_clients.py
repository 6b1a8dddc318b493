"""`weft chat` and the Python example."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from harness import TIMEOUT_S, flags, kill_group

KEY = "made-up"
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}{{ cue | default('>') }}"
)
BRIEFLY = {"temperature": 0, "max_tokens": 8, "ignore_eos": True}
TOO_LONG = b"a " * 300
PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)


@pytest.fixture(scope="module")
def server(serve_for_module, real_model):
    """A random model's answer would hardly depend on its prompt."""
    return serve_for_module(real_model, tp=2, chat_template=TEMPLATE)


@contextlib.contextmanager
def chatting(build, streams=PIPES, **options):
    with build.spawn("chat", *flags(**BRIEFLY | options), **streams) as process:
        try:
            yield process
        finally:
            kill_group(process)


def chat(build, typed, **options):
    with chatting(build, **options) as process:
        output, errors = process.communicate(typed, timeout=TIMEOUT_S)
    return process.returncode, output.decode(), errors.decode()


def answer_to(server, prompt):
    return server.generate(prompt, **BRIEFLY).text


def lines(*answers):
    return "".join(answer.removesuffix("\n") + "\n" for answer in answers)


def test_each_turn_sees_the_conversation_until_it_is_cleared(build, server):
    first = answer_to(server, "<system>Weave.<user>warp>")
    second = answer_to(server, f"<system>Weave.<user>warp<assistant>{first}<user>wëft>")
    anew = answer_to(server, "<system>Weave.<user>wëft>")
    assert second != anew
    typed = "warp\r\n\nwëft\n/clear\nwëft".encode()
    printed = chat(build, typed, server=server.address, system_prompt="Weave.")
    assert printed == (0, lines(first, second, anew), "")


def test_a_quick_message_takes_template_variables_and_reads_no_input(build, server):
    options = {"quick": "warp", "chat_template_kwargs": json.dumps({"cue": "?"})}
    printed = chat(build, b"unread\n", server=server.address, **options)
    assert printed == (0, lines(answer_to(server, "<user>warp?")), "")
    assert answer_to(server, "<user>warp?") != answer_to(server, "<user>warp>")


@pytest.mark.parametrize(
    ("line", "cause"),
    [(TOO_LONG, "too long"), (b"caf\xe9", "not valid UTF-8"), (b"?" * (17 << 20), "16 MiB")],
    ids=["long", "latin-1", "endless"],
)
def test_a_piped_line_that_fails_ends_the_chat(build, server, line, cause):
    status, output, errors = chat(build, line + b"\nwarp\n", server=server.address)
    assert (status, output) == (1, "")
    assert cause in errors


def test_at_a_terminal_the_chat_goes_on_without_a_message_that_failed(build, server):
    keyboard, terminal = pty.openpty()
    with chatting(build, PIPES | {"stdin": terminal}, server=server.address) as process:
        os.write(keyboard, TOO_LONG + b"\nwarp\n\x04")
        output, errors = process.communicate(timeout=TIMEOUT_S)
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, output.decode()) == (0, lines(answer_to(server, "<user>warp>")))
    assert b"> error: " in errors


def test_an_empty_answer_does_not_end_the_conversation(build, server):
    stop = server.generate("<user>warp>", max_tokens=1).text
    second = server.generate("<user>warp<assistant><user>weft>", stop=[stop], **BRIEFLY).text
    status, output, errors = chat(build, b"warp\nweft\n", server=server.address, stop=stop)
    assert (status, output.strip()) == (0, second.strip()), errors


def test_a_closed_input_is_an_empty_one(build, server):
    with chatting(build, {"preexec_fn": lambda: os.close(0)}, server=server.address) as process:
        assert process.wait(TIMEOUT_S) == 0


def test_a_model_without_a_template_is_refused_before_any_input(build, llama):
    with chatting(build, model=llama.folder, device="cpu") as process:
        assert process.wait(TIMEOUT_S) == 1
        assert b"--chat-template" in process.stderr.readlines()[-1]


def test_a_signal_ends_a_private_server_that_waits_for_the_user(build, llama):
    options = {"model": llama.folder, "device": "cpu", "chat_template": TEMPLATE, "api_key": KEY}
    with chatting(build, **options) as process:
        process.stdin.write(b"warp\n")
        process.stdin.flush()
        assert process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.wait(TIMEOUT_S)


def test_the_real_model_remembers_an_earlier_turn(build, real_model):
    typed = b"My name is Ada.\nWhat is my name?\n"
    options = {"model": real_model, "device": "cpu", "max_model_len": 256, "ignore_eos": None}
    status, output, errors = chat(build, typed, **options)
    assert status == 0, errors
    assert "Ada" in output.splitlines()[-1]


def test_every_client_sends_its_api_key(build, serve, llama):
    keyed = serve(llama.folder, chat_template=TEMPLATE, api_key=KEY)
    grpc = ["--server", keyed.address]
    load = ["bench", "serve", *flags(num_prompts=1, input_len=8, output_len=1)]
    for words in [
        ["status", *grpc],
        ["chat", *grpc, "--quick", "warp", "--max-tokens", 1],
        [*load, *grpc],
        [*load, "--base-url", keyed.http_url],
    ]:
        assert build.run(*words, env={"WEFT_API_KEY": KEY}).returncode == 0
        refused = build.run(*words, "--api-key", "wrong")
        assert refused.returncode == 1
        assert "key" in refused.stderr


def test_the_python_example_streams_an_answer(pytestconfig, server):
    def run(message):
        words = [sys.executable, pytestconfig.rootpath / "client/python/chat.py", server.address]
        return subprocess.run([*words, message], capture_output=True, timeout=TIMEOUT_S)

    assert run("warp").stdout.decode() == server.generate("<user>warp>", max_tokens=64).text + "\n"
    assert run(TOO_LONG).stderr.startswith(b"error: INVALID_ARGUMENT")
