cluster: oslo
env: staging
