import base64
import json
import shlex

import pytest

from dstui.report.redaction import Redactor

VALUE = "Zq7" + "vLm2" + "Xw9Rt4"
BODY = "aB3dE6gH9j" * 4


def redact(text, *sources):
    return Redactor([text, *sources]).redact(text)


@pytest.mark.parametrize(
    "form",
    [
        "train.py --hf_token % --lr 1",
        "train.py --api-key=% --lr 1",
        "train.py --hub_token \\\n  %",
        "train.py '--password=two %'",
        "WANDB_API_KEY=% python",
        "export AWS_SECRET_ACCESS_KEY='%'",
        "HF_TOKEN_READ=%",
        "PGPASSWORD=%",
        "['train.py', '--hf_token', '%', '--lr']",
        '["--use_auth_token",\n "%"]',
        "os.environ['HF_TOKEN'] = '%'",
        '{"apiKey": "%", "lr": 1}',
        '{\\"password\\": \\"%\\"}',
        '{"api_keys": ["first", "%"]}',
        '"credentials": {\n "user": "me",\n "value": "%"\n}',
        "db:\n  password: several words %\n",
        "private_key: |\n  first\n  %\nlr: 1",
        "credentials:\n  - %\n",
        "Namespace(lr=1, auth='%')",
        "  wandb_key ................ %",
        "\x1b[1mtok\x1b[0men=%",
        "Authorization: Bearer %",
        "headers={'Authorization': 'Basic %'}",
        "curl -H 'X-Api-Key: %'",
        "sent Bearer % to it",
        "curl -u me:% example.invalid",
        "wandb login %",
        "wandb login --host https://example.invalid --relogin %",
        "machine example.invalid login me password %",
        "using the API key % now",
        "aws_secret_access_key %",
        "TOKEN_HF=%",
        "+run.sh:3> export DB_PASSWORD='it'\\''s %'",
        "+run.sh:4> DB_PASSWORD=\\''%' ",
        "+run.sh:5> API_KEYS=( first 'a %' ) ",
        "Command '['docker', 'login', '-u', 'me', '-p', 'a %']' returned non-zero exit status 1.",
        "Command '['git', 'config', 'user.password', 'a %']' returned non-zero exit status 1.",
        "+ ssh node1 'sshpass -p % true'",
        "+ docker login --password-stdin example.invalid\n+ echo %",
        "https://me:%@example.invalid/a",
        "https://%@example.invalid/a",
        "postgres://me:p@ss%@example.invalid/a",
        "s3://me:a/%@example.invalid/a",
        "https://example.invalid/a?X-Amz-Signature=%&b=1",
        "https://example.invalid/a?sv=1&sig=%",
        "https://hooks.example.invalid/services/T0/B0/%",
        "https://example.invalid/api/webhooks/1/%",
    ],
)
def test_a_named_value_is_removed(form):
    once = Redactor().redact(form.replace("%", VALUE))
    assert VALUE not in once and "[redacted]" in once
    assert Redactor().redact(once) == once


@pytest.mark.parametrize(
    "secret",
    [
        *(start + BODY for start in ("hf" + "_", "gh" + "p_", "github" + "_pat_", "sk" + "-proj-", "xo" + "xb-")),
        "AK" + "IA" + "ABCDEFGH12345678",
        "ey" + "JhbGciOiJIUzI1NiJ9." + BODY + "." + BODY,
        "0123abcd" * 5,
    ],
)
def test_a_known_shape_is_removed(secret):
    assert redact(f"refused {secret} twice") == "refused [redacted] twice"


@pytest.mark.parametrize(
    "text",
    [
        "--tokenizer_name gpt2 --max_new_tokens 64 --pad_token '<pad>' --rdzv_id abc123 --eos_token_id 2",
        '{"num_key_value_heads": 8, "bos_token": "begin", "hub_token": null, "author": "someone"}',
        "hub_token=<HUB_TOKEN>, use_auth_token=False, tokens_per_second=100, token_type_ids=ids",
        "--use_auth_token --lr 1 --token_file /run/token --input_key question",
        "KeyError: 'input_ids'",
        "Added key: store_based_barrier_key:1 to store for rank: 0",
        "Missing key(s) in state_dict: bias. Unexpected key: weight",
        "PWD=/work forward pass: 12ms",
        "git-hash=" + "0123abcd" * 5 + " snapshots/" + "0123abcd" * 5 + "/config.json",
        "http://example.invalid:8080/a@b tcp://10.0.0.1:29500 task-specific-learning-rates-1",
        "+ export EOS_TOKEN=end MAX_TOKENS=512 TOKENIZERS_PARALLELISM=false\n+ unset HF_TOKEN WANDB_API_KEY",
        "+ echo Please set HF_TOKEN properly\n+ set -euo pipefail\n+ srun -p gpu mkdir -p out",
        "+ git config --global credential.helper store\n+ aws configure set region us-east-1",
        "+ docker run -e HF_TOKEN pytorch2-cuda12\n+ docker login --password-stdin example.invalid",
        "Set pad_token to eos_token. Your password must have 8 characters. Use `wandb login --relogin` to force it.",
        "Missing key layer12_weight, token id128256x, attention.key 4096x4096",
        "+run.sh:2> HF_TOKEN=+run.sh:2> cat file",
        "--world_info=eyJsb2NhbGhvc3QiOiBbMCwgMV19",
    ],
)
def test_what_is_no_secret_stays(text):
    assert redact(text) == text


def test_only_the_value_goes():
    assert (
        redact(f"f(token='{VALUE}', lr=1) --key {VALUE} --n 2") == "f(token='[redacted]', lr=1) --key [redacted] --n 2"
    )


def test_the_rest_of_a_traced_command_stays():
    for line in ("+ HF_TOKEN=% LR=1 python train.py", "+ sshpass -p % ssh -p 22 node1", "+ curl -u me:% -o a"):
        assert redact(line.replace("%", VALUE)) == line.replace("%", "[redacted]")


def test_a_value_is_removed_elsewhere_even_when_cut():
    sources = [f"--token {VALUE}", "password=" + "hun" + "ter2", shlex.join(["--secret", "it's " + "a long/one"])]
    assert redact(f"no {VALUE}, hunter2, it's a long/one", *sources) == "no [redacted], [redacted], [redacted]"
    assert redact("it%27s%20a%20long%2Fone", *sources) == "[redacted]"
    for cut in (VALUE[:5], VALUE[:10]):
        assert redact(f"refused {cut}...", *sources) == "refused [redacted]..."
    assert redact(f"{VALUE[3:]} was refused", *sources) == "[redacted] was refused"


def test_a_word_of_a_message_is_not_removed_elsewhere():
    assert redact("Connection reset", "bad token: Connection was closed") == "Connection reset"


def test_each_line_of_a_pem_block_goes_even_alone():
    lines = ["-----BEGIN " + "PRIVATE KEY-----", BODY + BODY[:24], "dGFpbA==", "-----END " + "PRIVATE KEY-----"]
    block = "".join(f"[rank0]: {line}\n" for line in lines)
    for text in (block, json.dumps("\n".join(lines)), lines[1], lines[2]):
        assert BODY[:10] not in redact(text, block) and "dGFpbA" not in redact(text, block)


def test_a_secret_in_a_base64_config():
    config = base64.urlsafe_b64encode(json.dumps({"comet": {"api_key": VALUE}}).encode()).decode()
    assert redact(f"--deepspeed {config} and {VALUE}") == "--deepspeed [redacted] and [redacted]"
