instruction: >
  Classify the {category} of the {subject} as {labels}. Think step by step, and end with a line
  that holds only "{Category}:" and the label.
template: |
  Tweet: {tweet}
  Answer:
answer_prefix: "{Category}: "
reasoning_token_limit: 1024
