# The commonest words of some texts.

inputs:
  files: [code/count.awk]
  directories: [texts]
  parameters:
    shortest: 4  # Leave out words of fewer letters.
    top: 3  # How many words to report.
workflow:
  type: serial
  specification:
    steps:
      - name: split
        environment: debian:12
        commands:
          - mkdir -p results
          - for text in texts/*; do tr -cs A-Za-z '\n' < "$$text"; done > results/words.txt
      - name: count
        environment: debian:12
        kubernetes_memory_limit: 256Mi
        commands:
          - awk -v shortest=${shortest} -f code/count.awk results/words.txt | sort > results/counts.tsv
          - sort -s -k2,2nr results/counts.tsv | head -n ${top} > results/top.tsv
outputs:
  files: [results/top.tsv]
