cluster: lima
env: prod
