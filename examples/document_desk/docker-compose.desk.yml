# Runs the document desk in place of the example tools. The guide is docs/tutorial.md.
services:
  worker:
    build: examples/document_desk
    command: toolrelay worker charts.py payouts.py
    environment: { DESK_BANK: /data/bank.db }

  worker-ocr:
    extends: { file: docker-compose.yml, service: worker }
    build: examples/document_desk
    # Reading a page takes a whole core, so each worker reads one page at a time.
    command: toolrelay worker reading.py --concurrency 1

  worker-slow:
    deploy: { replicas: 0 }

  scripted-model:
    build: examples/document_desk
    command: python clerk.py 0.0.0.0
