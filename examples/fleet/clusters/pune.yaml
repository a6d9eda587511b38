cluster: pune
env: prod
