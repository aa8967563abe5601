instruction: |
  Classify the {category} of the {subject}.
  {definitions}
  Answer with one word: {labels}.
template: |
  Tweet: {tweet}
  {Category}:
definitions:
  negative: the writer shows anger, sadness, fear, criticism or contempt.
  positive: the writer shows joy, praise, thanks, hope or support.
  neutral: the writer shows neither, as in plain news or a plain question.
