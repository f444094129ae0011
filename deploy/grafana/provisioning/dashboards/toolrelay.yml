apiVersion: 1

providers:
  - name: toolrelay
    type: file
    options:
      path: /etc/toolrelay
