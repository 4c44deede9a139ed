apiVersion: 1
providers:
  - name: sfbd
    type: file
    options: {path: /etc/sfbd}
