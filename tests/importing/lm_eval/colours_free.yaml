task: colours_free
dataset_path: json
dataset_kwargs: {data_files: {test: colours.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "Q: What colour is a tomato?\nA: red\nQ: What colour is paper?\nA: white\nQ: What colour is {{thing}}?\nA:"
doc_to_target: colour
generation_kwargs: {until: ["\n"], max_gen_toks: 3, do_sample: false}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
filter_list:
  - {name: strict, filter: [{function: take_first}]}
  - {name: flexible, filter: [{function: regex, regex_pattern: "([a-z]+)"}, {function: take_first}]}
