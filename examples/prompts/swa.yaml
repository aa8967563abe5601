# This Swahili text is model-written. It illustrates the format, and is not a checked translation.
instruction: |
  Taja hisia za ujumbe huu kwa neno moja, yaani hasi, chanya au wastani.
template: |
  Ujumbe: {tweet}
  Hisia:
labels:
  negative: hasi
  positive: chanya
  neutral: wastani
