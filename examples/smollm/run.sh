#!/usr/bin/env bash
# From prompts to a served plan and back, with SmolLM2-135M and -360M on llama.cpp. It works in the current folder.
# It needs llama-server on the PATH, and `pip install ".[serve,encoders]" gguf openai`. It downloads 1 GB.
# The prompts are few, so that it takes minutes on a CPU; a clear verdict needs thousands.
set -euo pipefail
here=$(dirname "$0")
trap 'kill $(jobs -p)' EXIT

wait_for() {
    curl --silent --fail --retry 60 --retry-delay 1 --retry-all-errors --output /dev/null "http://127.0.0.1:$1/health"
}

start_model() {
    [ -f "$1.gguf" ] || python "$here/to_gguf.py" "HuggingFaceTB/SmolLM2-$1-Instruct" "$1.gguf"
    llama-server --model "$1.gguf" --alias "$1" --ctx-size 512 --port "$2" --parallel 1 --threads 1 > "$1.log" 2>&1 &
    wait_for "$2"
}

start_model 135M 8081
start_model 360M 8082
cat > upstreams.yaml <<END
upstreams:  # the prices are made up, in proportion to the models' sizes
  135M: {url: "http://127.0.0.1:8081/v1", price: {input: 0.135, output: 0.135}}
  360M: {url: "http://127.0.0.1:8082/v1", price: {input: 0.36, output: 0.36}}
END
plans=(--encoder hashing --reference 360M --within 5 --out router --force)

python "$here/prompts.py" prompts.csv 150 0
router-heads collect prompts.csv --config upstreams.yaml --limit 360M=110 --temperature 0 --max-tokens 24 --out log.jsonl
router-heads grade log.jsonl --reference answer --out graded.jsonl
router-heads auto graded.jsonl --name collected "${plans[@]}"

rm -f served.jsonl
router-heads serve router --config upstreams.yaml --port 8080 --log served.jsonl --log-text --shadow 0.8 &
server=$!
wait_for 8080
python "$here/prompts.py" later.csv 70 1
python "$here/ask.py" http://127.0.0.1:8080/v1 later.csv
curl --silent http://127.0.0.1:8080/health
kill "$server"
wait "$server" || true  # it lets the shadow's open calls end

router-heads grade served.jsonl --reference answer --inputs later.csv --out served-graded.jsonl
router-heads auto served-graded.jsonl --name served "${plans[@]}"
